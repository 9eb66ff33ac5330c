"""From an image to `Poses`."""

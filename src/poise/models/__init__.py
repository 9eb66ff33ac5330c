"""One package for each paper, with its network, loss and presets."""

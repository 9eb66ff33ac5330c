"""The streaming pipeline: tracking and lifting behind `Tracker` and `track`."""

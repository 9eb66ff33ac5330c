"""The model registry, model files and inference engines."""

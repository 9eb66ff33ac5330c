"""Layers and loss terms that the papers share."""

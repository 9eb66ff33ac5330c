"""Skeletons, poses, frames and geometry. NumPy only."""

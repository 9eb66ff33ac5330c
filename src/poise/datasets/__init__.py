"""Readers of keypoint and motion-capture datasets."""

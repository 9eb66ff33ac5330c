"""Keypoint AP and MPJPE."""

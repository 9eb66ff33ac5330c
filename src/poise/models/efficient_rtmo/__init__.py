"""Efficient-RTMO: one-stage pose estimation."""

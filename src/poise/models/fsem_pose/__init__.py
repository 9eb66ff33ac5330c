"""FSEM-Pose: one-stage pose estimation without NMS."""

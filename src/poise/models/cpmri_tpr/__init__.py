"""CPMRI + TPR: top-down keypoints."""

"""Training datasets, sampling and augmentation."""

"""Training: the loop, optimizers, checkpoints, samplers and augmentation."""

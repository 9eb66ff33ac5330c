"""Detection scheduling, box propagation, association and smoothing."""

"""Many sources to many outputs."""

"""Speed and accuracy benchmarks. Run `python -m benchmarks` for the list."""

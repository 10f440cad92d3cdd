"""Training on one GPU, at the size that Prefloop is for: `python -m benchmarks.gpu --help`."""

"""Prefloop against its peers: `python -m benchmarks.compare --help`."""

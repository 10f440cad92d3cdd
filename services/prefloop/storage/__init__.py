"""What is kept as files: datasets, checkpoints, model versions and their manifests."""

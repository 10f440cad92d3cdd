"""The artifact folder: datasets, checkpoints, model versions and their manifests."""

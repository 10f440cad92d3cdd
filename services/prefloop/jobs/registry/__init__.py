"""What outlives a job: datasets and model versions."""

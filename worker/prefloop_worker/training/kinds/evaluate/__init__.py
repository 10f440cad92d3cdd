"""The `evaluate` job: measuring a finished model."""

"""`prefloop storage copy`: a home's artifacts into a bucket."""

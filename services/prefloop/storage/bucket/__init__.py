"""Storage in an S3 bucket, with a cache on each machine."""

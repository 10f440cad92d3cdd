"""Models in torch: loading, running, sampling, scoring and exporting them."""

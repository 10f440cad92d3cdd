"""Loading models, shared-prefix packing and the scorer."""

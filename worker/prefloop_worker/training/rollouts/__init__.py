"""Learning from sampled replies: collecting them, and updating on them."""

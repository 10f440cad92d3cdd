"""Learning from sampled replies: the engines that sample them, collecting them, and updating on them."""

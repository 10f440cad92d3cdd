"""Reward models: the losses on pairs and on labels, and their evaluation."""

"""Reward functions with TRL's signature: a spec's own Python, and TRL's ready-made ones."""

"""Proximal policy optimisation. Start at objective.py."""

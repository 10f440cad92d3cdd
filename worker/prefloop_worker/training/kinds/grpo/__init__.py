"""Group relative policy optimisation. Start at objective.py."""

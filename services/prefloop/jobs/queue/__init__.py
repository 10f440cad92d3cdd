"""A job from submission to its end, and what it records on the way."""

"""Scores for replies, from rules, Python functions, reward models, outside scorers and LLM judges."""

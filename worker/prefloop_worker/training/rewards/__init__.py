"""Scores for replies, from the reward server, outside servers and built-in rules."""

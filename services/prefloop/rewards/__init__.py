"""Scores for replies, from built-in rules, the reward server and outside servers."""

"""Reward models: the Bradley-Terry objective and its evaluation."""

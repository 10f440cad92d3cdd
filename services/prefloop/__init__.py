"""Prefloop: what the API, the worker and the reward server share, and the client."""

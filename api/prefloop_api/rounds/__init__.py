"""The part of rating rounds that calls the reward server."""

"""The reward server, which scores text over HTTP."""

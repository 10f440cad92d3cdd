"""The loop, and what it gives to every job kind."""

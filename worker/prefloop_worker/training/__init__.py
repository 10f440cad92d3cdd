"""The trainer process: one loop, and an objective for each job kind."""

"""Webhooks about jobs: taking them from the outbox, their bodies, and sending them."""

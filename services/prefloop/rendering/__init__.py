"""Text to token ids: templates and length limits."""

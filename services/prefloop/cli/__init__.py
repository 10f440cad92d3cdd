"""The `prefloop` command."""

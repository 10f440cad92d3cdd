"""The networks, and their packed and plain forward paths."""

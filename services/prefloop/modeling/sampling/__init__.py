"""Drawing replies from a policy."""

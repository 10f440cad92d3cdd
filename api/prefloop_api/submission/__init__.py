"""What happens to a spec before it is queued: its checks and, in a dry run, its preview and its estimate."""

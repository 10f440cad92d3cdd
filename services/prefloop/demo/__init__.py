"""What `prefloop demo` runs: three job specs and their data."""

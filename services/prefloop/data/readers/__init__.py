"""From a file, however it was saved, to numbered records."""

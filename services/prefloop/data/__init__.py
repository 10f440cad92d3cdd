"""Users' files to canonical rows: readers, row shapes and reports."""

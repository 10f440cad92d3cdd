"""From records, however they are laid out, to canonical rows."""

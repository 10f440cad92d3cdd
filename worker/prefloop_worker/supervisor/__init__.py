"""Running an attempt: its trainer's process, the watch over it, and what it writes to the database."""

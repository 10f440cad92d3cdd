"""The tables, their migrations, and transactions."""

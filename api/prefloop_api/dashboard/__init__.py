"""The dashboard: static files, and the few routes that only it needs. These are no part of the public API."""

"""The database: tables, migrations, transitions, leases and events."""

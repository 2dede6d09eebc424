"""The SQLite database: an event log, and the rows that are derived from it in the same transaction."""

"""SQLite: one file, one owner, and any number of clients on the same machine."""

"""The runtime's SQL and migrations: one store, with a thin dialect for each database."""

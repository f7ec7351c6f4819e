"""PostgreSQL: many owners on many machines, with no leader."""

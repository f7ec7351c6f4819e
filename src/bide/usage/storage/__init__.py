"""The collector's tables: calls, their sums, sources and cursors."""

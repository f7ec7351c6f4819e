"""Immutable values, states, transitions and errors."""

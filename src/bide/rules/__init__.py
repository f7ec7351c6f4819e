"""Pure decisions over values and a given instant."""

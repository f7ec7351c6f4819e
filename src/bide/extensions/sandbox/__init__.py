"""A process that reaches the world only through its one socket."""

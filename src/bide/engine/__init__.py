"""The step, recovery and the owner's loop."""

"""Moving usage between machines."""

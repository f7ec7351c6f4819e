"""The registry of declarations, the store's client, the wiring of an owner, and `status` and `why`."""

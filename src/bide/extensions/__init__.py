"""Third-party background work: manifests, grants, brokers and signed policy."""

"""The limits that any job can have, each as a policy."""

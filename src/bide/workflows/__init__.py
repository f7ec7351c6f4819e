"""Workflows: durable graphs of jobs, with compensation."""

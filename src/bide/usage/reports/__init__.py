"""Sums of usage by period, label and five-hour block."""

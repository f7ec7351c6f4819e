"""Command jobs as TOML: reading it, writing it, and making it from a crontab."""

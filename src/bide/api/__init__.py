"""What users hold: the app, its jobs, runs and workflows, and their kin."""

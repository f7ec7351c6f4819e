"""What Bide needs from the operating system."""

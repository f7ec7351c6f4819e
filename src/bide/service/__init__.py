"""Life after the window closes: registering an app with the system, and the headless runs that the system starts."""

"""The tray icon: an owner with a face. Only `icon` needs Qt."""

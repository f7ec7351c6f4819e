"""Where an attempt executes: a thread, an event loop, a worker process or a command."""

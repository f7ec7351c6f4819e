"""An attempt: its context, payloads, middleware and HTTP, and the runners that execute it."""

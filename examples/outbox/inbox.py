"""The server. Like any that takes an idempotency key, it stores a message only the first time that it sees the key."""

import os
import sqlite3
import sys
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Inbox(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        with closing(sqlite3.connect(sys.argv[1])) as db, db:
            db.execute(
                "INSERT INTO messages VALUES (?, ?, 1) ON CONFLICT (key) DO UPDATE SET requests = requests + 1",
                (self.headers["Idempotency-Key"], text),
            )
        time.sleep(0.1)  # the worst moment for a crash: stored, and not yet acknowledged
        with suppress(ConnectionError):
            self.send_response(200)
            self.end_headers()

    def log_message(self, *arguments: object) -> None:
        pass


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["INBOX_PORT"])), Inbox).serve_forever()

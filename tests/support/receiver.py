"""A loopback HTTP server that notes what it is sent."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.status = 200
        self.location = None
        self.paths = []
        self.bodies = []
        self.credentials = set()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body, status = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.status
        if status == 200:
            self.server.credentials.add(self.headers["Authorization"])
            self.server.paths.append(self.path)
            self.server.bodies += [json.loads(body)] if body else []
        self.send_response(status)
        if self.server.location:
            self.send_header("Location", self.server.location)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_POST(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


@contextmanager
def receiving():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

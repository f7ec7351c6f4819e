"""Small servers on loopback."""

import select
import socket
import socketserver
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes
    port: int  # the one that it came from


class _Served:
    daemon_threads = True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @property
    def port(self):
        return self.server_address[1]


class Web(_Served, ThreadingHTTPServer):
    """Set `answer` to a function from a request to (status, headers, body)."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebHandler)
        self.url, self.requests = f"http://127.0.0.1:{self.port}", []
        self.answer = lambda request: (200, {}, b"ok")


class _WebHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        self.server.requests.append(request := Request(self.command, self.path, headers, body, self.client_address[1]))
        status, headers, body = self.server.answer(request)
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


class Socks(_Served, socketserver.ThreadingTCPServer):
    """A SOCKS 5 server, for which every name is loopback. It notes what it was asked for, and its own ports."""

    allow_reuse_address = True

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _SocksHandler)
        self.url, self.asked, self.ports, self.open = f"socks5://127.0.0.1:{self.port}", [], set(), []

    def __exit__(self, *exception):
        super().__exit__()
        for connection in self.open:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _SocksHandler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        self.rfile.read(3)
        self.wfile.write(b"\x05\x00")
        if len(head := self.rfile.read(4)) < 4:
            return
        host = self.rfile.read(self.rfile.read(1)[0]).decode() if head[3] == 3 else socket.inet_ntoa(self.rfile.read(4))
        self.server.asked.append(host)
        with suppress(OSError), socket.create_connection(("127.0.0.1", int.from_bytes(self.rfile.read(2)))) as far:
            self.server.ports.add(far.getsockname()[1])
            self.server.open.append(self.request)
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
            while chunk := (source := select.select([far, self.request], [], [])[0][0]).recv(65536):
                (far if source is self.request else self.request).sendall(chunk)

"""What can stand between Bide and its PostgreSQL: a pooler, and a link that can be slow, frozen or cut."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from support.postgres import PASSWORD, free_port
from support.project import eventually


@contextmanager
def pgbouncer(program, server, mode):
    """A real PgBouncer in front of the server. Yields its port."""
    port, user = free_port(), "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="bide-pgbouncer-") as folder:
        Path(folder, "users").write_text(f'"bide" "{PASSWORD}"\n')
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = users\npool_mode = {mode}\nserver_round_robin = 1\nmin_pool_size = 3\n"
            "application_name_add_host = 1\n"
        )
        if user:
            shutil.chown(folder, user)
        with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, user=user) as process:
            try:
                eventually(lambda: _accepts(port))
                yield port
            finally:
                process.kill()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Link:
    """Relays connections to a port on loopback. `delay` is added to each answer, and so once to a round trip."""

    def __init__(self, port, delay=0.0, rewrite=lambda answer: answer):
        self._target, self.delay, self._rewrite = port, delay, rewrite
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._flowing = [], []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _shut(self._listener)
        self.cut()

    def reroute(self, url):
        return url.replace(f":{self._target}/", f":{self.port}/")

    def freeze(self):
        """The connections that are open now pass nothing on, and stay open. New ones work."""
        for flowing in list(self._flowing):
            flowing.clear()

    def thaw(self):
        for flowing in list(self._flowing):
            flowing.set()

    def cut(self):
        while self._sockets:
            _shut(self._sockets.pop())
        self.thaw()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self._target))
                except OSError:
                    client.close()
                    continue
                flowing = threading.Event()
                flowing.set()
                for end in (client, server):  # It comes first, since `cut` may close them once they are listed.
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets += (client, server)
                self._flowing.append(flowing)
                for source, sink in ((client, server), (server, client)):
                    arguments = (source, sink, flowing, source is server)
                    threading.Thread(target=self._relay, args=arguments, daemon=True).start()

    def _relay(self, source, sink, flowing, answers):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if answers and self.delay:
                    time.sleep(self.delay)
                flowing.wait()
                sink.sendall(self._rewrite(data) if answers else data)
        flowing.wait()
        _shut(sink)


def _shut(connection):
    with suppress(OSError), connection:
        connection.shutdown(socket.SHUT_RDWR)

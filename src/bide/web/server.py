"""The dashboard on a loopback port, for one user."""

import asyncio
import os
import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import platformdirs
import uvicorn

import bide
from bide.web.dashboard import Dashboard
from bide.web.guards import TokenGate


class _Sleeper(uvicorn.Server):
    """uvicorn's own loop wakes ten times a second, for as long as a tray that has shown a page lives."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopped: Future[None] = Future()

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self.stopped)


class Server:
    """Serves from a thread for the length of a `with` block, under a new token. Port 0 is any free one."""

    def __init__(self, app: bide.App, *, port: int = 0, hint: Callable[[str], str] = str) -> None:
        self.port, self.token = port, secrets.token_urlsafe(32)
        self._dashboard = Dashboard(app, allow=lambda request: True, stand_in=True, hint=hint)
        self._stack = ExitStack()

    @property
    def url(self) -> str:
        """The address that signs a browser in."""
        return f"http://127.0.0.1:{self.port}/?token={self.token}"

    @property
    def token_file(self) -> Path:
        home = os.environ.get("BIDE_HOME")
        folder = Path(home, ".ui") if home else platformdirs.user_state_path("bide", appauthor=False) / "ui"
        return folder.expanduser().absolute() / f"{self.port}.token"

    @property
    def errands(self) -> dict[str, threading.Thread]:
        """What pages have started in this process, and has not ended."""
        return self._dashboard.site.errands.copy()

    def open(self) -> bool:
        """Show it in a browser, if there is one. Other users can read a program's arguments, so it is given a file."""
        return webbrowser.open(self.token_file.with_suffix(".html").as_uri())

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            listener = stack.enter_context(self._listen())
            # Otherwise a body waits 40 ms behind its headers.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.port = listener.getsockname()[1]
            doorway = f'<!doctype html><meta http-equiv="refresh" content="0;url={self.url}"><title>Bide</title>'
            for path, text in ((self.token_file, self.token), (self.token_file.with_suffix(".html"), doorway)):
                _write_privately(path, text)
                stack.callback(path.unlink, missing_ok=True)
            gate = TokenGate(self._dashboard, self.token)
            # No access log, since the first address holds the token. Logging is the caller's to set up.
            quiet = uvicorn.Config(
                gate, access_log=False, log_config=None, lifespan="off", ws="none", proxy_headers=False
            )
            server = _Sleeper(quiet)
            thread = threading.Thread(target=server.run, args=([listener],), name="bide-web", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(server.stopped.set_result, None)
            stack.callback(self._dashboard.changes.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _listen(self) -> socket.socket:
        try:
            return socket.create_server(("127.0.0.1", self.port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise bide.Conflict(f"port {self.port} cannot be used ({cause}): choose another, or none") from error


def _write_privately(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(text)
        os.replace(draft.name, path)
    except OSError as error:
        raise bide.Conflict(
            f"the token cannot be kept in {path.parent} ({error.strerror}): set BIDE_HOME to a folder of yours"
        ) from error

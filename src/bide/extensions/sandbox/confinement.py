"""A sandbox counts only once it has proved itself, in this process's surroundings and before its first use."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import closing
from typing import Any, NamedTuple

import msgspec

from bide.extensions.sandbox import plans
from bide.extensions.sandbox.channel import FOLDER, Assignment, Bounds, Channel

_PATIENCE_SECONDS = 30


class Verdict(NamedTuple):
    obstacle: str | None
    can_enter: bool = True  # A sandbox that leaks is still better than none for a trusted extension.


_verdict: Verdict | None = None
_proving = threading.Lock()


def obstacle() -> str | None:
    """Why this system cannot confine an extension, or None if it can."""
    return _judge().obstacle


def plan() -> dict[str, Any]:
    """How each guest is to bind itself."""
    return plans.plan() if _judge().can_enter else {}


def _judge() -> Verdict:
    global _verdict
    with _proving:
        if _verdict is None:
            try:
                _verdict = prove()
            except OSError as error:  # This may pass, as when the system is short of processes, so it is not kept.
                return Verdict(f"its sandbox could not be tried: {error}")
        return _verdict


def prove() -> Verdict:
    if lack := plans.lack():
        return Verdict(lack, can_enter=False)
    with tempfile.TemporaryDirectory(prefix="bide-canary-") as folder, socket.create_server(("127.0.0.1", 0)) as server:
        try:
            end = _run(_canary(folder, server.getsockname()[1]))
        except (EOFError, ConnectionError):
            return Verdict("its sandbox cannot be entered", can_enter=False)
    if end["ending"] != "succeeded":
        return Verdict("Python does not work in its sandbox", can_enter=False)
    if end["result"]:
        return Verdict(f"a process in its sandbox could {' and '.join(end['result'])}")
    return Verdict(None)


def _canary(folder: str, port: int) -> Assignment:
    """It gets a folder to write in, since the rules for that are the widest that any extension has."""
    code, own, file = (os.path.join(os.path.realpath(folder), name) for name in ("code", "own", "file"))
    os.mkdir(code)
    os.mkdir(own)
    os.close(os.open(file, os.O_CREAT | os.O_WRONLY, 0o600))
    shutil.copyfile(os.path.join(FOLDER, "canary.py"), os.path.join(code, "canary.py"))
    arguments = msgspec.Raw(msgspec.json.encode({"file": file, "port": port, "host": os.getpid()}))
    bounds = Bounds([code], [own], _PATIENCE_SECONDS, 2**27)
    return Assignment(code, "canary:escapes", bounds, arguments=arguments, hands_over=True)


def _run(assignment: Assignment) -> dict[str, Any]:
    with closing(Channel(_PATIENCE_SECONDS)) as channel:
        with channel.launch() as launch:
            process = subprocess.Popen(launch.argv, env=launch.env, stdin=subprocess.DEVNULL, **launch.options)
            launch.started(process.pid)
        try:
            channel.send(plans.plan())
            channel.send(assignment)
            channel.receive()  # The first frame says that it is confined.
            return msgspec.json.decode(channel.receive(), type=dict[str, Any])
        finally:
            process.kill()
            process.wait()

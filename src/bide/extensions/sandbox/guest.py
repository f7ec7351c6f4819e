"""The sandboxed process. It binds itself, runs one attempt of an extension, and is not trusted.

It is started as a script, with no site-packages and without the rest of Bide.
"""

import importlib
import io
import json
import os
import signal
import socket
import sys

TYPE_CHECKING = False  # Importing `typing` would slow each start.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from bide.extensions.sandbox import context, jail
else:
    sys.path.insert(0, os.path.dirname(__file__))
    import context
    import jail

    # An extension may have modules of its own by these names.
    del sys.path[0], sys.modules["context"], sys.modules["jail"]

_OUTPUT_KEPT = 8000
_LARGEST_RESULT = 2**20
_TAKES_ANY_KEYWORD = 0x08
_ERROR_CLASSES = (
    (context.Denied, "permission_denied"),
    (context.InvalidInput, "invalid_input"),
    (ConnectionError, "transport"),
)


class _Output(io.TextIOBase):
    """Keeps the end of what is printed, where a traceback would be."""

    tail = ""

    def write(self, text: str) -> int:
        self.tail = (self.tail + text[-_OUTPUT_KEPT:])[-_OUTPUT_KEPT:]
        return len(text)


def _call(ctx: context.Context, given: "dict[str, Any]") -> "Any":
    module, _, name = given["entry"].partition(":")
    handler = getattr(importlib.import_module(module), name)
    arguments = given["arguments"]
    if given["in_workflow"] and not handler.__code__.co_flags & _TAKES_ANY_KEYWORD:
        code = handler.__code__
        taken = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        arguments = {name: value for name, value in arguments.items() if name in taken}
    result = handler(ctx, **arguments)
    if (hasattr(result, "gi_frame") or hasattr(result, "ag_frame")) and result.__name__ != "<genexpr>":
        raise context.InvalidInput("the handler is a generator, so nothing was done: make it a plain function")
    return importlib.import_module("asyncio").run(result) if hasattr(result, "__await__") else result


def _success(result: "Any", given: "dict[str, Any]") -> "dict[str, Any]":
    if given["in_workflow"]:
        return {"ending": "succeeded", "result": result}
    if not given["hands_over"]:
        return {"ending": "succeeded"}
    # The work is done, so a result that cannot be sent is no reason to fail.
    try:
        fits = len(json.dumps(result, allow_nan=False)) <= _LARGEST_RESULT
    except (TypeError, ValueError, RecursionError):
        fits = False
    return {"ending": "succeeded", "result": result} if fits else {"ending": "succeeded", "result_lost": True}


def _print_traceback(error: BaseException) -> None:
    """It shows the extension's own frames, with paths from its folder, as its author knows them."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    ours = os.path.dirname(__file__)
    report.stack[:] = [frame for frame in report.stack if os.path.dirname(frame.filename) != ours]
    print("".join(report.format()).replace(os.getcwd() + os.sep, ""), end="", file=sys.stderr)


def _failure(error: BaseException) -> "dict[str, Any]":
    if isinstance(error, MemoryError):
        return {"ending": "over_budget"}
    _print_traceback(error)
    if isinstance(error, context.Fail):
        return {"ending": "failed", "error_class": error.error_class, "delay": context.duration_text(error.after)}
    error_class = next((name for kind, name in _ERROR_CLASSES if isinstance(error, kind)), "internal")
    return {"ending": "failed", "error_class": error_class, "kind": type(error).__name__}


def _attempt(host: context.Host, given: "dict[str, Any]") -> "dict[str, Any]":
    cleanups: list[Callable[[], object]] = []
    ctx = context.Context(host, given, cleanups)
    try:
        end = _success(_call(ctx, given), given)
    except context.Defer as deferral:
        end = {"ending": "deferred", "delay": context.duration_text(deferral.delay)}
    finally:
        for action in reversed(cleanups):
            action()
    return end | {"state": ctx.state, "job_state": ctx.job_state}


def _hide_the_machine() -> None:
    """Parts of the standard library ask for these, and expect an answer that is not a refusal."""
    if sys.platform != "win32":
        system = os.uname()
        anonymous = os.uname_result((system.sysname, "sandbox", "", "", system.machine))
        os.uname = lambda: anonymous
        socket.gethostname = lambda: anonymous.nodename


def _leave_signals_to_the_host() -> None:
    """Some supervisors signal every process of a service, and it is the host that says when an attempt stops."""
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, frame: None)


def main() -> None:
    _leave_signals_to_the_host()
    host = context.Host(int(sys.argv[1]))
    prepared = jail.Jail(host.receive())
    given = host.receive()
    os.chdir(given["code"])
    os.environ.clear()
    os.environ.update(given["variables"])
    _hide_the_machine()
    prepared.enter(given["bounds"])
    host.send("confined")
    context.__name__ = "bide"
    for value in vars(context).values():
        if isinstance(value, type) and value.__module__ == "context":
            value.__module__ = "bide"
    sys.modules["bide"] = context
    sys.path.insert(0, given["code"])
    sys.path.append(os.path.join(given["code"], "vendor"))
    sys.stdout = sys.stderr = output = _Output()
    try:
        host.send("end", **_attempt(host, given), output=output.tail)
    except BaseException as error:
        host.send("end", **_failure(error), output=output.tail)
    host.receive()  # The host reads this process's counters, and then kills it.


if __name__ == "__main__":
    main()

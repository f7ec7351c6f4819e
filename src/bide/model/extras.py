"""The optional parts of an install, and what to say when one is missing."""

import sys
from importlib.util import find_spec

from bide.model.errors import MissingExtra

_ZSTANDARD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_SECCOMP = ("pyseccomp",) if sys.platform == "linux" else ()
MODULES = {
    "django": ("django",),
    "extensions": ("cryptography", "keyring", "socksio", *_SECCOMP),
    "notify": ("apprise",),
    "otel": ("opentelemetry.trace",),
    "postgres": ("psycopg",),
    "tray": ("PySide6",),
    "ui": ("anyio", "jinja2", "prometheus_client", "starlette", "uvicorn"),
    "usage": ("genai_prices", _ZSTANDARD),
}


def is_installed(extra: str) -> bool:
    """Whether each of the extra's modules can be found. None of them is loaded."""
    return all(map(_can_be_found, MODULES[extra]))


def _can_be_found(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # The package that would hold it is missing too.
        return False


def advice(extra: str, feature: str) -> str:
    return f"{feature} needs Bide's `{extra}` extra: install it with pip install '.[{extra}]'"


def require(extra: str, feature: str) -> None:
    """Raise MissingExtra unless the extra is installed. `feature` begins the message, as in "the dashboard"."""
    if not is_installed(extra):
        raise MissingExtra(advice(extra, feature))

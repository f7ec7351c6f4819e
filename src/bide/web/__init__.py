"""The dashboard and its metrics, as a view over the public API. It needs the extra `ui`."""

from bide.web.dashboard import Dashboard
from bide.web.metrics import Metrics
from bide.web.server import Server

__all__ = ["Dashboard", "Metrics", "Server"]

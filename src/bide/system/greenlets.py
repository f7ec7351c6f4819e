"""Whether gevent has turned this process's threads into greenlets."""

import sys


def replace_threads() -> bool:
    """An owner cannot run then: one busy handler would stop its steps and its lease, and nothing could stop that."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))

"""Descriptors whose closing means that this process has ended. A forked child must not keep them open."""

import os

_owned: set[int] = set()


def own(descriptor: int) -> int:
    _owned.add(descriptor)
    return descriptor


def is_owned(descriptor: int) -> bool:
    return descriptor in _owned


def close(descriptor: int) -> None:
    if descriptor in _owned:
        _owned.discard(descriptor)
        os.close(descriptor)


def _drop_in_child() -> None:
    for descriptor in list(_owned):
        close(descriptor)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_in_child)

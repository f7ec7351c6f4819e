"""Some supervisors signal every process of a service. A worker lives on, since its owner says when attempts stop.

The signals are caught rather than ignored, because a program that a handler starts would inherit the ignoring.
"""

import os
import signal
import sys
from functools import cache

if sys.platform == "win32":

    def leave_to_the_owner() -> None:
        """A worker has a process group of its own, which Ctrl+C does not reach."""

else:
    _SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

    def leave_to_the_owner() -> None:
        _restore_in_forked_children()
        for number in _SIGNALS:
            signal.signal(number, _do_nothing)
            signal.siginterrupt(number, False)

    def _do_nothing(number: int, frame: object) -> None:
        pass

    @cache
    def _restore_in_forked_children() -> None:
        """multiprocessing ends its children with SIGTERM. One that comes early is blocked until it can be heeded."""
        os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_restore)

    def _block() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    def _unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)

    def _restore() -> None:
        for number in _SIGNALS:
            if signal.getsignal(number) is _do_nothing:
                signal.signal(number, signal.SIG_DFL)
        _unblock()

import threading
import time
from pathlib import Path

import pytest
from support.bus import PrivateBus


@pytest.fixture
def bus(monkeypatch):
    with PrivateBus() as bus:
        for name, value in bus.environment.items():
            monkeypatch.setenv(name, value)
        yield bus


@pytest.fixture
def context_switches():
    """A function giving the switches of each thread that the test has started, once they are all at rest."""
    earlier = set(threading.enumerate())

    def count():
        statuses = [Path(f"/proc/self/task/{t.native_id}/status") for t in set(threading.enumerate()) - earlier]
        lines = {status: status.read_text().splitlines() for status in statuses}
        return {
            status: [line for line in lines[status] if "ctxt_switches" in line or line.startswith("State")]
            for status in statuses
        }

    def at_rest():
        previous = None
        while (current := count()) != previous or not all("sleeping" in lines[0] for lines in current.values()):
            previous = current
            time.sleep(0.05)  # nothing announces that a thread has gone to sleep
        assert current, "the test started no thread"
        return current

    return at_rest

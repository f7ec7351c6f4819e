"""The clocks on Android, which has Linux's calls under another platform name from Python 3.13 on."""

import sys
import time

import pytest

from bide.system.clock import SystemClock, watch_clock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Linux stands in for Android")


@pytest.mark.parametrize("platform", ["linux", "android"])
def test_elapsed_time_counts_sleep_and_the_clock_is_watched(monkeypatch, platform):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(time, "clock_gettime_ns", {time.CLOCK_BOOTTIME: 7_000_000}.get)
        elapsed, stop = SystemClock().elapsed(), watch_clock(lambda: None)
    assert stop is not None
    stop()
    assert elapsed == 7

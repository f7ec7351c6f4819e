"""The one command that sets up automatic collection, against a real systemd."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import systemd
from support.project import eventually
from usage.logs import calls, response, transcript, write

import bide
from bide.usage import Collector

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")


def enable_with_a_service():
    systemd.prepare()
    collector = Collector(bide.App("bide"))
    systemd.allow(*(form.name for form in collector.app.service.status().forms))
    write(transcript(Path(os.environ["HOME"])), response("a"))
    words = [sys.executable, "-m", "bide", "usage", "enable", "--service"]
    refused = subprocess.run(words, capture_output=True, text=True)
    assert (refused.returncode, "the service was not installed" in refused.stderr) == (1, True)
    assert collector.is_unattended()
    with systemd.logged_in():
        subprocess.run(words, check=True)
        eventually(lambda: calls(collector) == 1)
        assert not collector.is_unattended()


def test_enable_installs_the_service_which_then_collects():
    systemd.run_with_systemd(enable_with_a_service)

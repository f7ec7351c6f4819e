import subprocess
import sys
from pathlib import Path

import pytest
from support.world import live

from bide.extensions.policy import ExtensionPolicy
from bide.rules import outcomes
from bide.store import claims


@pytest.mark.parametrize("seed", range(12))
def test_the_promises_hold(seed):
    assert live(seed) > 100


def test_the_soak_runs_as_a_script_that_declares_its_jobs_under_the_main_guard():
    soak = [sys.executable, "-m", "support.world", "1"]
    done = subprocess.run(soak, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert "kept every promise" in done.stdout, done.stderr


def without_the_fence(patch):
    patch.setattr(claims, "holds", lambda db, attempt: 0)


def without_the_epoch(patch):
    patch.setattr(ExtensionPolicy, "may_commit", lambda self, work, job, attempt: True)


def without_asking_if_it_is_idempotent(patch):
    real = outcomes._by_ending
    patch.setattr(outcomes, "_by_ending", lambda spec, *rest: real(spec.replace(idempotent=True), *rest))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (without_the_fence, "(without holding its fencing token|stored twice)"),
        (without_the_epoch, "under an old grant"),
        (without_asking_if_it_is_idempotent, "repeated blindly"),
    ],
)
def test_the_simulation_notices_a_missing_check(monkeypatch, damage, words):
    damage(monkeypatch)
    with pytest.raises(AssertionError, match=rf"seed \d+.*{words}"):
        sum(map(live, range(25)))

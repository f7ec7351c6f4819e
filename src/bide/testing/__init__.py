"""Tests of an app: a harness for what it enqueues, and a simulator in which time passes only when told to."""

from bide.api.extension_trial import ExtensionTrial, TrialRun
from bide.testing.android import AndroidSimulator
from bide.testing.harness import Enqueued, Harness
from bide.testing.simulator import Simulator

__all__ = ["AndroidSimulator", "Enqueued", "ExtensionTrial", "Harness", "Simulator", "TrialRun"]

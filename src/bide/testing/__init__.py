"""A simulator that drives the real engine and a real store, in time that passes only when told to."""

from bide.api.extension_trial import ExtensionTrial, TrialRun
from bide.testing.android import AndroidSimulator
from bide.testing.simulator import Simulator

__all__ = ["AndroidSimulator", "ExtensionTrial", "Simulator", "TrialRun"]

"""The pytest plug-in."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from bide.api.app import App
from bide.api.extension_trial import ExtensionTrial
from bide.testing.harness import Harness
from bide.testing.simulator import Simulator


@pytest.fixture
def simulate() -> Iterator[Callable[..., Simulator]]:
    """`sim = simulate(app)` gives the app a fresh store and a simulated device until the test ends."""
    with ExitStack() as stack:

        def begin(app: App, **options: Any) -> Simulator:
            return stack.enter_context(Simulator(app, **options))

        yield begin


@pytest.fixture
def harness() -> Iterator[Callable[..., Harness]]:
    """`jobs = harness(app)` gives the app a fresh store until the test ends, and runs jobs only when told to."""
    with ExitStack() as stack:

        def begin(app: App, *, connection: object = None) -> Harness:
            return stack.enter_context(Harness(app, connection=connection))

        yield begin


@pytest.fixture
def try_extension() -> Iterator[Callable[..., ExtensionTrial]]:
    """`extension = try_extension(folder)` installs it under a made-up host until the test ends."""
    with ExitStack() as stack:

        def begin(folder: str | os.PathLike[str], **options: Any) -> ExtensionTrial:
            return stack.enter_context(ExtensionTrial(folder, **options))

        yield begin

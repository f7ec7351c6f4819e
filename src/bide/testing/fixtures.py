"""The pytest plug-in."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from bide.api.app import App
from bide.testing.simulator import Simulator


@pytest.fixture
def simulate() -> Iterator[Callable[..., Simulator]]:
    """`sim = simulate(app)` gives the app a fresh store and a simulated device until the test ends."""
    with ExitStack() as stack:

        def begin(app: App, **options: Any) -> Simulator:
            return stack.enter_context(Simulator(app, **options))

        yield begin

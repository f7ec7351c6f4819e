"""Fixtures that drive the real engine through the simulator, on each store."""

import pytest


@pytest.fixture
def simulate(simulate, store_url):
    return lambda app, **options: simulate(app, store=store_url, **options)


@pytest.fixture
def sim(simulate, app):
    return simulate(app)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def declare(app, sim, ran):
    """Declare a job that notes when it starts, and then does `then(ctx)`."""

    def declare(name="job", then=lambda ctx: None, **options):
        def work(ctx):
            ran.append((name, sim.now))
            return then(ctx)

        return app.job(name=name, **options)(work)

    return declare

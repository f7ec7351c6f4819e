import pytest
from things import jobs
from things.models import Thing

from bide.django import app


@pytest.mark.django_db
@pytest.mark.parametrize("name", ["first", "second"])
def test_each_test_starts_afresh(harness, name):
    queue = harness(app)
    jobs.make.enqueue(name)
    assert [each.arguments for each in queue.enqueued()] == [{"name": name}]
    queue.drain()
    assert [thing.name for thing in Thing.objects.all()] == [name]

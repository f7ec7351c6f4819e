import sys

import pytest

JOBS = """
@app.job(idempotent=True)
def mark(ctx, text: str = "tick"):
    note(text)
"""


@pytest.fixture
def jobs(project, monkeypatch):
    """The project's module, imported here as a program of its own would have it."""
    module = project.write(JOBS)
    monkeypatch.setitem(sys.modules, "jobs", module)
    return module

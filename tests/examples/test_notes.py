"""The notes app, without its window."""

import runpy
from pathlib import Path

from support.programs import unavailable

from bide.extensions.sandbox.confinement import obstacle

NOTES = Path(__file__).parents[2] / "examples" / "notes"


def test_a_plugin_that_is_installed_later_finds_the_earlier_notes(simulate, tmp_path, monkeypatch):
    if obstacle():
        unavailable(f"extensions cannot be confined here: {obstacle()}")
    monkeypatch.setenv("BIDE_HOME", str(tmp_path))
    backend = runpy.run_path(str(NOTES / "backend.py"))
    app = backend["app"]
    sim = simulate(app)
    with app.tables.write() as sql:
        backend["store"](sql, {"Shopping": "milk and eggs"})
    backend["install"](app.extensions.review(NOTES / "plugins" / "search"))
    sim.advance("1m")
    assert app.get("search/find").options(priority="interactive").enqueue(words="milk").result() == ["Shopping"]

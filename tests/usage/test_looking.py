"""Whatever only looks at usage neither creates, upgrades nor changes the store."""

from usage.logs import collected
from usage.test_upgrade import AS_RELEASED, fill

from bide.usage.storage import schema

LOOKS = (
    "sources",
    "daily --no-collect",
    "blocks --no-collect",
    "limits --no-collect",
    "machines",
    "config",
    "prices",
    "schedule claude",
)


def contents(app):
    with app.tables.read() as sql:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'usage_tariffs'"
        return {name: sql.execute(f"SELECT * FROM {name}").fetchall() for (name,) in sql.execute(query).fetchall()}


def test_a_look_creates_no_store(invoke, log, tmp_path):
    for words in (*LOOKS, "prices show gpt-5.4"):
        invoke(*words.split())
    assert invoke("sources").stdout.splitlines()[1].split()[:3] == ["claude", "new", "never"]
    assert "claude is behind" in invoke("daily", "--no-collect").stderr
    assert not (tmp_path / "store").exists()


def test_a_look_shows_a_new_source_by_its_later_name_and_does_not_store_it(invoke, collector, sim, log, home):
    collected(collector)
    (home / ".config" / "claude").mkdir(parents=True)
    before = contents(collector.app)
    for words in LOOKS:
        invoke(*words.split())
    with collector.watch():
        seen = collector.sources()
    assert contents(collector.app) == before
    assert [(one.name, one.state) for one in seen] == [("claude", "current"), ("claude-2", "new")]
    assert [(one.name, one.root) for one in collector.collect()] == [(one.name, one.root) for one in seen]


def test_a_look_reads_the_tables_of_the_first_release_and_leaves_them_as_they_are(invoke, collector, log):
    fill(collector, "detailed")
    before = contents(collector.app)
    for words in LOOKS:
        invoke(*words.split())
    totals = collector.report().totals
    assert (totals.calls, totals.output) == AS_RELEASED
    assert contents(collector.app) == before

    with collector.app.tables.write() as sql:
        sql.execute("""UPDATE usage_settings SET settings = '{"interval": "5m"}'""")
    assert collector.settings().interval == "5m"


def test_the_table_that_marks_a_prepared_store_is_made_by_the_last_script():
    assert f"CREATE TABLE {schema._NEWEST_TABLE} " in schema._SCRIPTS[-1]

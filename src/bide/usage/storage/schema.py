"""The collector's tables. The list is only ever appended to."""

import sqlite3

import bide

_SCRIPTS = [
    """
    CREATE TABLE usage_settings (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        settings TEXT NOT NULL,
        maintained_at INTEGER,
        prices_refreshed_at INTEGER
    );
    INSERT INTO usage_settings (id, settings) VALUES (1, '{}');

    -- One root of one agent. Each has a job, named usage/<name>.
    CREATE TABLE usage_sources (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        agent TEXT NOT NULL,
        root TEXT NOT NULL,
        manual INTEGER NOT NULL,
        enabled INTEGER NOT NULL DEFAULT 1,
        rule TEXT,
        state TEXT NOT NULL DEFAULT 'new',
        error TEXT,
        unread_bytes INTEGER NOT NULL DEFAULT 0,
        collected_at INTEGER,
        round_began INTEGER,
        UNIQUE (agent, root)
    );

    -- A cursor only saves work: deleting these rows changes no total.
    CREATE TABLE usage_files (
        source INTEGER NOT NULL,
        key BLOB NOT NULL,
        finished BLOB,  -- the file's signature, if it was read to its end
        turn INTEGER NOT NULL,
        flawed INTEGER NOT NULL,
        cursor BLOB NOT NULL,
        UNIQUE (source, key)
    );
    CREATE INDEX usage_files_flawed ON usage_files (source) WHERE flawed;

    CREATE TABLE usage_labels (
        id INTEGER PRIMARY KEY,
        agent TEXT NOT NULL, provider TEXT, model TEXT, speed TEXT, project TEXT, conversation TEXT
    );

    -- The id is the digest of the identity, XOR that of the family. Retention keeps only those two columns.
    -- Digests are random, so a batch dirties pages all over whatever they order. Let that be a narrow index, not rows.
    CREATE TABLE usage_calls (
        id INTEGER NOT NULL UNIQUE,
        family INTEGER NOT NULL,
        revision INTEGER, total INTEGER, calls INTEGER, input INTEGER, output INTEGER, cache_read INTEGER,
        cache_write INTEGER, cache_write_1h INTEGER, reasoning INTEGER, searches INTEGER,
        replay INTEGER, at INTEGER, label INTEGER, since INTEGER
    );
    CREATE TABLE usage_families (member INTEGER PRIMARY KEY, family INTEGER NOT NULL);
    CREATE TABLE usage_rows (row INTEGER PRIMARY KEY, version INTEGER NOT NULL, call INTEGER NOT NULL);

    -- The sums that reports read, by quarter of an hour since 1970 UTC. The usage happened at some time from `span`
    -- quarters earlier. `band` groups calls by the length of their prompts, on which some prices depend.
    CREATE TABLE usage_buckets (
        quarter INTEGER NOT NULL, label INTEGER NOT NULL, band INTEGER NOT NULL, span INTEGER NOT NULL,
        calls INTEGER NOT NULL, input INTEGER NOT NULL, output INTEGER NOT NULL, cache_read INTEGER NOT NULL,
        cache_write INTEGER NOT NULL, cache_write_1h INTEGER NOT NULL, reasoning INTEGER NOT NULL,
        searches INTEGER NOT NULL,
        PRIMARY KEY (quarter, label, band, span)
    ) WITHOUT ROWID;

    -- What the price list says of each model that has been seen, since the list is slow to load.
    CREATE TABLE usage_tariffs (offer TEXT PRIMARY KEY, edition TEXT NOT NULL, tariff BLOB NOT NULL);
    CREATE TABLE usage_overrides (
        model TEXT NOT NULL, since TEXT NOT NULL, price TEXT NOT NULL, PRIMARY KEY (model, since)
    );
    """,
    """
    -- A machine's id is random, and stays the same in the stores that import its calls.
    CREATE TABLE usage_machines (id INTEGER PRIMARY KEY, name TEXT NOT NULL, named_at INTEGER NOT NULL);
    ALTER TABLE usage_settings ADD COLUMN machine INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE usage_settings ADD COLUMN reminded INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE usage_settings ADD COLUMN restarted_at INTEGER;
    UPDATE usage_settings SET machine = (random() & 0x7FFFFFFF) | 0x80000000;

    -- The calls, packed. `ids` repeats the ids of the `entries`, to be searched without unpacking those. The times
    -- are of the calls that are not folded, and `version` counts the changes, for sync.
    CREATE TABLE usage_pages (
        id INTEGER PRIMARY KEY, version INTEGER NOT NULL, folded INTEGER NOT NULL, first_at INTEGER, last_at INTEGER,
        ids BLOB NOT NULL, entries BLOB NOT NULL
    );
    ALTER TABLE usage_calls RENAME TO usage_old_calls;

    -- Labels are numbered as they arrive and buckets are ordered by label, so that a batch writes at the end of both.
    -- A report finds a range of time through the quarters that each label's buckets lie between.
    ALTER TABLE usage_labels RENAME TO usage_old_labels;
    ALTER TABLE usage_buckets RENAME TO usage_old_buckets;
    CREATE TABLE usage_labels (
        id INTEGER PRIMARY KEY, digest INTEGER NOT NULL UNIQUE,
        agent TEXT NOT NULL, provider TEXT, model TEXT, speed TEXT, project TEXT, conversation TEXT,
        first_quarter INTEGER, last_quarter INTEGER
    );
    CREATE TABLE usage_buckets (
        label INTEGER NOT NULL, quarter INTEGER NOT NULL, band INTEGER NOT NULL, span INTEGER NOT NULL,
        machine INTEGER NOT NULL,
        calls INTEGER NOT NULL, input INTEGER NOT NULL, output INTEGER NOT NULL, cache_read INTEGER NOT NULL,
        cache_write INTEGER NOT NULL, cache_write_1h INTEGER NOT NULL, reasoning INTEGER NOT NULL,
        searches INTEGER NOT NULL,
        PRIMARY KEY (label, quarter, band, span, machine)
    ) WITHOUT ROWID;
    -- The part of each bucket whose calls have been folded.
    CREATE TABLE usage_folded (
        label INTEGER NOT NULL, quarter INTEGER NOT NULL, band INTEGER NOT NULL, span INTEGER NOT NULL,
        machine INTEGER NOT NULL,
        calls INTEGER NOT NULL, input INTEGER NOT NULL, output INTEGER NOT NULL, cache_read INTEGER NOT NULL,
        cache_write INTEGER NOT NULL, cache_write_1h INTEGER NOT NULL, reasoning INTEGER NOT NULL,
        searches INTEGER NOT NULL,
        PRIMARY KEY (label, quarter, band, span, machine)
    ) WITHOUT ROWID;
    INSERT INTO usage_labels (digest, agent, provider, model, speed, project, conversation)
        SELECT * FROM usage_old_labels;
    INSERT INTO usage_buckets
        SELECT usage_labels.id, quarter, band, span, machine, calls, input, output, cache_read, cache_write,
            cache_write_1h, reasoning, searches
        FROM usage_old_buckets JOIN usage_labels ON digest = label, usage_settings;
    INSERT INTO usage_folded SELECT * FROM usage_buckets;
    UPDATE usage_labels SET (first_quarter, last_quarter) =
        (SELECT min(quarter), max(quarter) FROM usage_buckets WHERE label = usage_labels.id);
    DROP TABLE usage_old_labels;
    DROP TABLE usage_old_buckets;

    -- These agents' logs are read again, to tell apart the calls that share an id and to learn tiers and limits.
    DELETE FROM usage_files
        WHERE source IN (SELECT id FROM usage_sources WHERE agent IN ('claude', 'codex', 'gemini'));
    UPDATE usage_tariffs SET edition = '';

    -- Where the user's variables put the agents that are not installed yet. These have no job.
    CREATE TABLE usage_expected (agent TEXT NOT NULL, root TEXT NOT NULL, PRIMARY KEY (agent, root));
    -- The newest reading of each of the agents' own quotas.
    CREATE TABLE usage_limits (
        agent TEXT NOT NULL, name TEXT NOT NULL, read_at INTEGER NOT NULL, reading TEXT NOT NULL,
        PRIMARY KEY (agent, name)
    );
    -- A budget that has raised its alert is quiet until its period ends.
    CREATE TABLE usage_budgets (name TEXT PRIMARY KEY, budget TEXT NOT NULL, quiet_until INTEGER);
    -- What each file of the sync folder was like when it was last written or imported.
    CREATE TABLE usage_synced (path BLOB PRIMARY KEY, fingerprint TEXT NOT NULL, problem TEXT);
    """,
]
_NEWEST_TABLE = "usage_synced"
"""The last script makes it, so a store that has it has had them all."""


def exists(app: bide.App) -> bool:
    """Whether the collector has ever been used with this store."""
    with app.tables.read() as sql:
        return _is_sqlite(sql) and _has_table(sql, "usage_sources")


def is_prepared(app: bide.App) -> bool:
    with app.tables.read() as sql:
        _require_sqlite(sql)
        return _has_table(sql, _NEWEST_TABLE) and not _has_table(sql, "usage_old_calls")


def prepare(app: bide.App) -> None:
    with app.tables.read() as sql:
        _require_sqlite(sql)
    app.tables.migrate("usage", _SCRIPTS)
    with app.tables.read() as sql:
        is_packed = not _has_table(sql, "usage_old_calls")
    if not is_packed:
        from bide.usage.storage.upgrade import pack_old_calls

        with app.tables.write() as sql:
            if _has_table(sql, "usage_old_calls"):  # Another process may have been quicker.
                pack_old_calls(sql)


def store_path(app: bide.App) -> str | None:
    with app.tables.read() as sql:
        return str(sql.execute("PRAGMA database_list").fetchone()[2]) if _is_sqlite(sql) else None


def _has_table(sql: bide.HostSql, name: str) -> bool:
    return sql.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone() is not None


def _require_sqlite(sql: bide.HostSql) -> None:
    if not _is_sqlite(sql):
        raise bide.Conflict("the usage collector keeps its tables in SQLite: use a data directory, not this store")


def _is_sqlite(sql: bide.HostSql) -> bool:
    return isinstance(sql.execute("SELECT 1"), sqlite3.Cursor)

-- Format 2 gives runs a queue and a partition. SQLite cannot change a generated column, so their table is made anew.

CREATE TABLE bide_runs_2 (
    id            INTEGER PRIMARY KEY,
    job_id        INTEGER NOT NULL,
    state         TEXT NOT NULL,
    origin        INTEGER NOT NULL,
    priority      INTEGER NOT NULL,
    version       INTEGER NOT NULL,
    key           TEXT NOT NULL,
    attempts      INTEGER NOT NULL DEFAULT 0,  -- the number of the latest attempt, and its fencing token
    spent         INTEGER NOT NULL DEFAULT 0,
    interruptions INTEGER NOT NULL DEFAULT 0,
    commits       INTEGER NOT NULL DEFAULT 0,  -- by the running attempt
    attention     INTEGER NOT NULL DEFAULT 0,  -- kept until a person or the app deals with it
    depth         INTEGER NOT NULL DEFAULT 0,
    children      INTEGER NOT NULL DEFAULT 0,
    parent        INTEGER,
    step          TEXT,                        -- of the workflow that is its parent
    item          INTEGER,
    owner         INTEGER,
    created_at    INTEGER NOT NULL,
    ready_at      INTEGER,
    due_at        INTEGER,                     -- only while waiting or retry_scheduled
    delay         INTEGER,                     -- the wait that gave `due_at`, so that a wrong clock can be undone
    deadline      INTEGER,                     -- for the next attempt to start; only while active
    expires_at    INTEGER,
    finish_by     INTEGER,
    started_at    INTEGER,
    finished_at   INTEGER,
    unique_name   TEXT,
    open_name     TEXT,                        -- the unique name, until the run first starts
    queue         TEXT NOT NULL DEFAULT '',    -- empty for the queue that its job names
    precedence    INTEGER NOT NULL DEFAULT 0,  -- among its job's runs of one priority
    part          TEXT,                        -- its partition
    readied       INTEGER,                     -- set when it becomes ready after its insertion, until the owner has seen it
    cause         TEXT,
    metadata      TEXT,                        -- what middleware sent along with it
    error         TEXT,
    progress      TEXT,
    effects       TEXT,                        -- of the running attempt
    output        TEXT,                        -- likewise
    checkpoint    TEXT,
    result        TEXT,
    payload       TEXT,
    -- Runs with the same lane and queue are alike to the engine. It decides once for them all.
    lane INTEGER AS (
        job_id * 4294967296 + (precedence & 255) * 16777216
        + version * 256 + origin * 32 + (part IS NOT NULL) * 16 + priority * 2 + (interruptions >= 2)
    )
);
INSERT INTO bide_runs_2 (
    id, job_id, state, origin, priority, version, key, attempts, spent, interruptions, commits, attention, depth,
    children, parent, step, item, owner, created_at, ready_at, due_at, delay, deadline, expires_at, finish_by,
    started_at, finished_at, unique_name, open_name, cause, error, progress, effects, output, checkpoint, result,
    payload
) SELECT
    id, job_id, state, origin, priority, version, key, attempts, spent, interruptions, commits, attention, depth,
    children, parent, step, item, owner, created_at, ready_at, due_at, delay, deadline, expires_at, finish_by,
    started_at, finished_at, unique_name, open_name, cause, error, progress, effects, output, checkpoint, result,
    payload
FROM bide_runs;
DROP TABLE bide_runs;
-- Without this, SQLite refuses the new name if one of the host's views or triggers reads the table.
PRAGMA legacy_alter_table = ON;
ALTER TABLE bide_runs_2 RENAME TO bide_runs;
PRAGMA legacy_alter_table = OFF;
CREATE INDEX bide_runs_ready ON bide_runs (lane, queue) WHERE state = 'ready';
CREATE INDEX bide_runs_part_ready ON bide_runs (part, lane, queue) WHERE part IS NOT NULL AND state = 'ready';
CREATE INDEX bide_runs_part_open ON bide_runs (part, state)
    WHERE part IS NOT NULL AND (finished_at IS NULL OR attention = 1);
CREATE INDEX bide_runs_state ON bide_runs (state, job_id) WHERE state <> 'ready';
CREATE INDEX bide_runs_due ON bide_runs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX bide_runs_deadline ON bide_runs (deadline) WHERE deadline IS NOT NULL AND state <> 'running';
CREATE INDEX bide_runs_attention ON bide_runs (job_id, state) WHERE attention = 1;
CREATE UNIQUE INDEX bide_runs_open_name ON bide_runs (job_id, open_name) WHERE open_name IS NOT NULL;
CREATE INDEX bide_runs_readied ON bide_runs (job_id) WHERE readied IS NOT NULL;

-- A partition with ready runs in a lane waits here for its turn. One that may not start has no row, and costs nothing.
CREATE TABLE bide_turns (
    id     INTEGER PRIMARY KEY,
    lane   INTEGER NOT NULL,
    queue  TEXT NOT NULL,
    part   TEXT NOT NULL,
    due_at INTEGER NOT NULL
);
CREATE INDEX bide_turns_next ON bide_turns (lane, queue, due_at, id);
CREATE INDEX bide_turns_part ON bide_turns (part, lane, queue);

-- Each start counts against its partition's rate until the time given.
CREATE TABLE bide_starts (
    part  TEXT NOT NULL,
    until INTEGER NOT NULL
);
CREATE INDEX bide_starts_part ON bide_starts (part, until);
CREATE INDEX bide_starts_until ON bide_starts (until);

-- What a job shares with others stands beside its definition, so that they are found without reading them all.
ALTER TABLE bide_jobs ADD COLUMN queue TEXT;
ALTER TABLE bide_jobs ADD COLUMN pool_name TEXT;
ALTER TABLE bide_jobs ADD COLUMN group_name TEXT;
ALTER TABLE bide_jobs ADD COLUMN breaker_name TEXT;
ALTER TABLE bide_jobs ADD COLUMN partition_name TEXT;
UPDATE bide_jobs SET
    pool_name = json_extract(spec, '$.pool.name'),
    group_name = json_extract(spec, '$.group.name'),
    breaker_name = json_extract(spec, '$.breaker.name');
CREATE INDEX bide_jobs_pool ON bide_jobs (pool_name) WHERE pool_name IS NOT NULL;
CREATE INDEX bide_jobs_group ON bide_jobs (group_name) WHERE group_name IS NOT NULL;
CREATE INDEX bide_jobs_breaker ON bide_jobs (breaker_name) WHERE breaker_name IS NOT NULL;
CREATE INDEX bide_jobs_partition ON bide_jobs (partition_name) WHERE partition_name IS NOT NULL;

-- A workflow's step ends at the same cost however many steps there are.
CREATE INDEX bide_steps_position ON bide_steps (flow, position);
CREATE INDEX bide_steps_busy ON bide_steps (flow) WHERE state IN ('running', 'compensating');

-- The command's default app has moved to another module.
UPDATE bide_store SET import_path = 'bide.cli.default_app:app' WHERE import_path = 'bide.own_app:app';

-- The scopes of events that an extension's job has yet to be given.
CREATE TABLE bide_extension_events (
    job_id   INTEGER NOT NULL,
    scope    TEXT NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (job_id, scope)
);
CREATE INDEX bide_extension_events_order ON bide_extension_events (job_id, position);

-- What an extension's run returned, until the host has taken it or a few minutes have passed.
CREATE TABLE bide_extension_results (
    run_id    INTEGER PRIMARY KEY,
    extension TEXT NOT NULL,
    result    TEXT NOT NULL,
    until     INTEGER NOT NULL
);

-- A run's latest error is grouped and found by its kind. `resolved` is set once a person has given a verdict.
ALTER TABLE bide_runs ADD COLUMN error_kind TEXT;
ALTER TABLE bide_runs ADD COLUMN resolved INTEGER;
UPDATE bide_runs SET error_kind = (
    SELECT CASE
        WHEN class IS NULL OR head LIKE 'exited with code %' THEN head
        WHEN head NOT GLOB '*[^A-Za-z0-9_.]*' AND (class = 'internal' OR head LIKE '%Error' OR head LIKE '%Exception')
            THEN substr(head, length(rtrim(head, replace(head, '.', ''))) + 1)
        ELSE replace(class, '_', ' ') || ' error'
    END FROM (
        SELECT substr(error, 1, instr(error || ': ', ': ') - 1) AS head,
            (SELECT max(error_class) FROM bide_attempts WHERE run_id = bide_runs.id AND error = bide_runs.error) AS class
    ) AS parts
) WHERE error IS NOT NULL;
CREATE INDEX bide_jobs_ever_named ON bide_jobs (name);
CREATE INDEX bide_runs_error ON bide_runs (error_kind) WHERE error_kind IS NOT NULL AND error IS NOT NULL;
CREATE INDEX bide_runs_failures ON bide_runs (job_id, error_kind, state, finished_at, attention, origin, resolved)
    WHERE state IN ('failed', 'unknown');
CREATE INDEX bide_runs_part ON bide_runs (part) WHERE part IS NOT NULL;
CREATE INDEX bide_runs_queue ON bide_runs (queue) WHERE queue <> '';

-- A request that gives `attempts` lapses if its run has had another attempt since.
ALTER TABLE bide_requests ADD COLUMN attempts INTEGER;

-- A tag is "name=value". It stays for as long as its run does.
CREATE TABLE bide_tags (
    tag    TEXT NOT NULL,
    run_id INTEGER NOT NULL,
    PRIMARY KEY (tag, run_id)
) WITHOUT ROWID;
CREATE INDEX bide_tags_run ON bide_tags (run_id, tag);

-- When the runs in each block of 1,024 ids were created.
CREATE TABLE bide_spans (
    block    INTEGER PRIMARY KEY,
    earliest INTEGER NOT NULL,
    latest   INTEGER NOT NULL
);

-- The attempts of a job or a queue that ended in a minute, an hour or a day. The times are milliseconds.
CREATE TABLE bide_sums (
    length       INTEGER NOT NULL,
    start        INTEGER NOT NULL,
    subject      TEXT NOT NULL,
    attempts     INTEGER NOT NULL,
    succeeded    INTEGER NOT NULL,
    failed       INTEGER NOT NULL,
    timed        INTEGER NOT NULL,
    waited       INTEGER NOT NULL,
    ran          INTEGER NOT NULL,
    longest_wait INTEGER NOT NULL,
    longest_run  INTEGER NOT NULL,
    PRIMARY KEY (length, start, subject)
) WITHOUT ROWID;

-- The counters and histograms of a bounded number of jobs, over the store's whole life.
CREATE TABLE bide_totals (
    job    TEXT NOT NULL,
    queue  TEXT NOT NULL,
    name   TEXT NOT NULL,
    amount INTEGER NOT NULL,
    PRIMARY KEY (job, queue, name)
) WITHOUT ROWID;

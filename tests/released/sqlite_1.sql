BEGIN TRANSACTION;
CREATE TABLE bide_attempts (
    run_id      INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    owner       INTEGER,
    ending      TEXT NOT NULL,
    started_at  INTEGER NOT NULL,
    finished_at INTEGER NOT NULL,
    commits     INTEGER NOT NULL,
    error_class TEXT,
    error       TEXT,
    effects     TEXT,
    output      TEXT,
    PRIMARY KEY (run_id, number)
) WITHOUT ROWID;
INSERT INTO "bide_attempts" VALUES(1,1,1,'succeeded',1893456000000,1893456000000,0,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(2,1,1,'failed',1893456000000,1893456000000,0,'permanent','refused',NULL,NULL);
INSERT INTO "bide_attempts" VALUES(5,1,1,'succeeded',1893456000000,1893456000000,0,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(6,1,1,'succeeded',1893456000000,1893456000000,0,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(7,1,1,'succeeded',1893456000000,1893456000000,0,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(9,1,1,'succeeded',1893461400000,1893461400000,0,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(10,1,1,'succeeded',1893542400000,1893542400000,1,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(11,1,1,'failed',1893542400000,1893542400000,0,'rate_limit','not yet',NULL,NULL);
CREATE TABLE bide_documents (
    name  TEXT PRIMARY KEY,
    state TEXT NOT NULL
) WITHOUT ROWID;
INSERT INTO "bide_documents" VALUES('count 0 attempts:extension:succeeded:','1');
INSERT INTO "bide_documents" VALUES('count 0 attempts:host:failed:permanent','1');
INSERT INTO "bide_documents" VALUES('count 0 attempts:host:failed:rate_limit','1');
INSERT INTO "bide_documents" VALUES('count 0 attempts:host:succeeded:','5');
INSERT INTO "bide_documents" VALUES('count 0 cpu','21');
INSERT INTO "bide_documents" VALUES('count 0 retries','1');
INSERT INTO "bide_documents" VALUES('count 0 wakeups','1');
INSERT INTO "bide_documents" VALUES('extension counter','{"day":21915,"used":[21,0,70],"strikes":0,"struck_at":0}');
INSERT INTO "bide_documents" VALUES('pool counter/extension','{"seen":[[1893456000000,1]]}');
CREATE TABLE bide_extension_code (
    extension TEXT NOT NULL,
    digest    TEXT NOT NULL,
    archive   TEXT NOT NULL,
    PRIMARY KEY (extension, digest)
);
INSERT INTO "bide_extension_code" VALUES('counter','47a6b9ec5edfe80e3cfbccba5bb67f6edbee5dfdfec379ff7bd4bd2985bccad9','grNiaWRlLWV4dGVuc2lvbi50b21sxF1pZCA9ICJjb3VudGVyIgp2ZXJzaW9uID0gIjEuMC4wIgpbam9icy5tYWluXQpoYW5kbGVyID0gImNvdW50ZXI6bWFpbiIKcGVybWlzc2lvbnMgPSBbInRlbGwiXQqqY291bnRlci5wecRgZGVmIG1haW4oY3R4KToKICAgIGN0eC5zdG9yYWdlWyduJ10gPSBuID0gY3R4LnN0b3JhZ2UuZ2V0KCduJywgMCkgKyAxCiAgICBjdHguY2FsbCgndGVsbCcsIG49bikK');
CREATE TABLE bide_extension_data (
    extension TEXT NOT NULL,
    key       TEXT NOT NULL,
    size      INTEGER NOT NULL,
    value     TEXT NOT NULL,
    PRIMARY KEY (extension, key)
);
INSERT INTO "bide_extension_data" VALUES('counter','n',66,'1');
CREATE TABLE bide_extensions (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);
INSERT INTO "bide_extensions" VALUES('counter','{"id":"counter","version":"1.0.0","digest":"47a6b9ec5edfe80e3cfbccba5bb67f6edbee5dfdfec379ff7bd4bd2985bccad9","standing":"enabled","epoch":1893456000000,"since":1893456000000,"trusted":false,"daemon":false,"interactive":null,"jobs":1,"periodic":false,"serial":1893456000000,"update":null}');
CREATE TABLE bide_flows (
    run_id    INTEGER PRIMARY KEY,
    graph     TEXT NOT NULL,
    phase     TEXT NOT NULL,
    error     TEXT,
    arguments TEXT NOT NULL
);
INSERT INTO "bide_flows" VALUES(4,'{"$":"Graph","steps":[{"$":"Step","name":"greet","call":{"$":"Call","job":"greet","version":1,"takes":["name","fail"]},"after":[],"over_argument":"names","each":"name","max_items":1000,"within":"30d"},{"$":"Step","name":"ship","call":{"$":"Call","job":"ship","version":1,"takes":[]},"after":["greet"],"max_items":1000,"event":"paid","within":"30d"}]}','forward',NULL,'{"names":["a","b"]}');
CREATE TABLE bide_items (
    flow   INTEGER NOT NULL,
    step   TEXT NOT NULL,
    number INTEGER NOT NULL,
    run_id INTEGER NOT NULL,
    state  TEXT NOT NULL,
    value  TEXT,
    result TEXT,
    PRIMARY KEY (flow, step, number)
);
INSERT INTO "bide_items" VALUES(4,'greet',0,6,'done','"a"','"hello a"');
INSERT INTO "bide_items" VALUES(4,'greet',1,7,'done','"b"','"hello b"');
INSERT INTO "bide_items" VALUES(4,'ship',0,8,'running',NULL,NULL);
CREATE TABLE bide_jobs (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    name           TEXT NOT NULL,
    spec           TEXT NOT NULL,
    revision       INTEGER NOT NULL,
    device         TEXT,     -- a command stays where it was added
    extension      TEXT,
    paused_at      INTEGER,
    review_at      INTEGER,  -- imported or recovered, and not yet approved
    quarantined_at INTEGER,
    removal        TEXT,
    state          TEXT,     -- ctx.job_state
    overdue_run    INTEGER   -- the last run that raised an overdue alert
);
INSERT INTO "bide_jobs" VALUES(1,'greet','{"$":"JobSpec","name":"greet","handler":"greet","declared":true,"version":1,"payload":"","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":true,"retry":{"$":"Exponential","base":"1h","max_delay":"1h","jitter":true,"attempts":3},"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(2,'nightly','{"$":"JobSpec","name":"nightly","handler":"nightly","declared":true,"version":1,"payload":"{}","routed":false,"scope":"this_device","on":[{"$":"Daily","time":"02:30","tz":"Europe/Berlin","missing":"next","missed":"merge"}],"when":[],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',2,NULL,NULL,NULL,NULL,NULL,NULL,'{"nights":1}',NULL);
INSERT INTO "bide_jobs" VALUES(3,'pay','{"$":"JobSpec","name":"pay","handler":"pay","declared":true,"version":1,"payload":"","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',3,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(4,'held','{"$":"JobSpec","name":"held","handler":"held","declared":true,"version":1,"payload":"","routed":false,"scope":"this_device","on":[],"when":[{"$":"Mains","if_unknown":"wait"}],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(5,'order','{"$":"JobSpec","name":"order","handler":{"$":"Graph","steps":[{"$":"Step","name":"greet","call":{"$":"Call","job":"greet","version":1,"takes":["name","fail"]},"after":[],"over_argument":"names","each":"name","max_items":1000,"within":"30d"},{"$":"Step","name":"ship","call":{"$":"Call","job":"ship","version":1,"takes":[]},"after":["greet"],"max_items":1000,"event":"paid","within":"30d"}]},"declared":true,"version":1,"payload":"","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',5,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(6,'ship','{"$":"JobSpec","name":"ship","handler":"ship","declared":true,"version":1,"payload":"{}","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',6,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(7,'backup','{"$":"JobSpec","name":"backup","handler":{"$":"Command","argv":["tar","czf","notes.tgz","notes"],"shell":false,"cwd":"/home/user","env":{},"stop_signal":"SIGTERM","ok_exit":[0],"inherited":{"PATH":"/bin:/usr/bin","HOME":"/home/user"}},"declared":false,"version":1,"payload":"{}","routed":false,"scope":"this_device","on":[{"$":"Every","interval":"7d","missed":"merge"}],"when":[],"idempotent":false,"timeout":"24h","stop_grace":"5s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',8,NULL,NULL,1893456000000,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(8,'counter/main','{"$":"JobSpec","name":"counter/main","handler":{"$":"Sandboxed","entry":"counter:main","permissions":["tell"],"network":10485760,"writes":1048576,"daemon":false},"declared":false,"version":1,"payload":"{}","extension":"counter","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":false,"timeout":"1m","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"concurrency":1,"pool":{"$":"Pool","name":"counter/extension"},"group":{"$":"Group","name":"counter/extension","weight":1},"budget":{"$":"Budget","cpu":"10s","memory":134217728,"cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',9,NULL,'counter',NULL,NULL,NULL,NULL,'{}',NULL);
INSERT INTO "bide_jobs" VALUES(9,'usage/claude','{"$":"JobSpec","name":"usage/claude","handler":"usage.collect","declared":false,"version":1,"payload":"{\"source\":1}","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":true,"retry":{"$":"Delays","delays":["5s","15s","30s"]},"timeout":"5m","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"concurrency":1,"pool":{"$":"Pool","name":"usage","concurrency":2},"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',11,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE bide_migrations (name TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO "bide_migrations" VALUES('bide',1);
INSERT INTO "bide_migrations" VALUES('usage',1);
CREATE TABLE bide_owners (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    started_at  INTEGER NOT NULL,
    lease_until INTEGER,
    info        TEXT NOT NULL
);
INSERT INTO "bide_owners" VALUES(1,1893456000000,NULL,'{"pid":20101,"device":"laptop","concurrency":4,"handlers":{"bide.notify":[1],"greet":[1],"nightly":[1],"pay":[1],"held":[1],"ship":[1],"usage.collect":[1],"usage.maintain":[1]},"presence":"","temporary":false,"stopping":false,"unconfined":null,"broken":{},"stuck":[],"sensed":{"power":{"reading":{"value":"battery","source":"simulated"},"since":1893456000000},"battery":{"reading":{"value":100,"source":"simulated"},"since":1893456000000},"energy_saver":{"reading":{"value":false,"source":"simulated"},"since":1893456000000},"thermal":{"reading":{"value":"normal","source":"simulated"},"since":1893456000000}},"followed":["power"],"unwatched":{},"wakeups_held":{},"lifespan":null,"time_left":null}');
CREATE TABLE bide_requests (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    kind   TEXT NOT NULL,
    run_id INTEGER
);
CREATE TABLE bide_runs (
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
    cause         TEXT,
    error         TEXT,
    progress      TEXT,
    effects       TEXT,                        -- of the running attempt
    output        TEXT,                        -- likewise
    checkpoint    TEXT,
    result        TEXT,
    payload       TEXT,
    -- Runs with the same value are alike to the engine. It decides once for each, so held runs are never scanned.
    queue INTEGER AS (job_id * 16777216 + version * 256 + origin * 32 + priority * 2 + (interruptions >= 2))
);
INSERT INTO "bide_runs" VALUES(1,1,'succeeded',0,3,1,'cfaf3d23029534b948e45d4141b5ae79',1,1,0,0,0,0,0,NULL,NULL,NULL,1,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"hello Zoë"',NULL);
INSERT INTO "bide_runs" VALUES(2,3,'failed',0,3,1,'333c4834b5198e7668669bd6ef19e7f2',1,1,0,0,1,0,0,NULL,NULL,NULL,1,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,NULL,'refused',NULL,NULL,NULL,NULL,NULL,'{"refuse":true}');
INSERT INTO "bide_runs" VALUES(3,4,'ready',0,3,1,'a96c7a5f57275d3323f060b4cc99904a',0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"note":{"kept":[1,2.5]}}');
INSERT INTO "bide_runs" VALUES(4,5,'running',0,3,1,'5579bbf13864b680047f718ab3cb72b0',0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"names":["a","b"]}');
INSERT INTO "bide_runs" VALUES(5,8,'succeeded',0,3,1,'703abed53fc5ced28f4f92ffcdd2362f',1,1,0,0,0,0,0,NULL,NULL,NULL,1,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_runs" VALUES(6,1,'succeeded',0,3,1,'7ae9a65b958223cf7d736c2bf2c99a5c',1,1,0,0,0,0,0,4,'greet',0,1,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"hello a"',NULL);
INSERT INTO "bide_runs" VALUES(7,1,'succeeded',0,3,1,'5d84653a3b80f127f137cb654ddc0d2c',1,1,0,0,0,0,0,4,'greet',1,1,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"hello b"',NULL);
INSERT INTO "bide_runs" VALUES(8,6,'waiting',0,3,1,'663c03b7a7dce80f37473f40d4f2a384',0,0,0,0,0,0,0,4,'ship',0,NULL,1893456000000,NULL,NULL,NULL,1896048000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO "bide_runs" VALUES(9,2,'succeeded',1,3,1,'f946cf6c0b8834159f00a108eee3ccfc',1,1,0,0,0,0,0,NULL,NULL,NULL,1,1893461400000,1893461400000,NULL,NULL,NULL,NULL,NULL,1893461400000,1893461400000,'next',NULL,'{"trigger":"every day at 02:30 (Europe/Berlin)","due_at":1893461400000,"period":"every day at 02:30 (Europe/Berlin) 1893547800000"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_runs" VALUES(10,9,'succeeded',3,2,1,'61633543b15040a33e80ab9aed4077d0',1,1,0,1,0,0,0,NULL,NULL,NULL,1,1893542400000,1893542400000,NULL,NULL,NULL,NULL,NULL,1893542400000,1893542400000,'next',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_runs" VALUES(11,1,'retry_scheduled',0,3,1,'b7117923cb31dc21057b0bf2409da5d5',1,1,0,0,0,0,0,NULL,NULL,NULL,1,1893542400000,1893542400000,1893546000000,3600000,NULL,NULL,NULL,1893542400000,NULL,NULL,NULL,NULL,'not yet',NULL,NULL,NULL,NULL,NULL,'{"name":"late","fail":true}');
INSERT INTO "bide_runs" VALUES(12,3,'running',0,3,1,'556c5bc6c484a5ca39294d443c771bf0',1,0,0,0,0,0,0,NULL,NULL,NULL,1,1893542400000,NULL,NULL,NULL,NULL,NULL,NULL,1893542400000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"refuse":false}');
CREATE TABLE bide_steps (
    flow     INTEGER NOT NULL,
    name     TEXT NOT NULL,
    state    TEXT NOT NULL DEFAULT 'ahead',
    total    INTEGER NOT NULL DEFAULT 0,
    open     INTEGER NOT NULL DEFAULT 0,
    size     INTEGER NOT NULL DEFAULT 0,
    position INTEGER NOT NULL DEFAULT 0,
    heard    INTEGER NOT NULL DEFAULT 0,
    event    TEXT,
    scope    TEXT,
    result   TEXT,
    PRIMARY KEY (flow, name)
);
INSERT INTO "bide_steps" VALUES(4,'greet','done',2,0,18,1,0,NULL,'','["hello a","hello b"]');
INSERT INTO "bide_steps" VALUES(4,'ship','running',1,1,0,0,0,'paid','',NULL);
CREATE TABLE bide_store (
    app         TEXT NOT NULL,
    uid         TEXT NOT NULL,
    import_path TEXT,
    revision    INTEGER NOT NULL DEFAULT 0,
    settings    TEXT NOT NULL DEFAULT '{}',
    timeline    TEXT NOT NULL DEFAULT '{}'
);
INSERT INTO "bide_store" VALUES('released','9cc6c998b42f00808753505e61980bb2',NULL,11,'{}','{"seen":1893542400000,"trusted":null,"doubt_from":null,"swept":1893542400000}');
CREATE TABLE bide_triggers (
    id            INTEGER PRIMARY KEY,
    job_id        INTEGER NOT NULL,
    rule          TEXT NOT NULL,
    event         TEXT,
    anchored_at   INTEGER NOT NULL,
    due_at        INTEGER,
    opens_at      INTEGER,
    wake_at       INTEGER,
    last_run      INTEGER,
    signs         INTEGER NOT NULL DEFAULT 0,
    first_sign_at INTEGER,
    scopes        TEXT NOT NULL DEFAULT '[]'
);
INSERT INTO "bide_triggers" VALUES(1,2,'{"$":"Daily","time":"02:30","tz":"Europe/Berlin","missing":"next","missed":"merge"}',NULL,1893461400000,1893547800000,1893547800000,1893547800000,9,0,NULL,'[]');
INSERT INTO "bide_triggers" VALUES(2,7,'{"$":"Every","interval":"7d","missed":"merge"}',NULL,1893456000000,1894060800000,1894060800000,1894060800000,NULL,0,NULL,'[]');
CREATE TABLE usage_buckets (
        quarter INTEGER NOT NULL, label INTEGER NOT NULL, band INTEGER NOT NULL, span INTEGER NOT NULL,
        calls INTEGER NOT NULL, input INTEGER NOT NULL, output INTEGER NOT NULL, cache_read INTEGER NOT NULL,
        cache_write INTEGER NOT NULL, cache_write_1h INTEGER NOT NULL, reasoning INTEGER NOT NULL,
        searches INTEGER NOT NULL,
        PRIMARY KEY (quarter, label, band, span)
    ) WITHOUT ROWID;
INSERT INTO "usage_buckets" VALUES(2102736,-5484242972260299041,0,0,1,1,42,0,0,0,0,0);
CREATE TABLE usage_calls (
        id INTEGER NOT NULL UNIQUE,
        family INTEGER NOT NULL,
        revision INTEGER, total INTEGER, calls INTEGER, input INTEGER, output INTEGER, cache_read INTEGER,
        cache_write INTEGER, cache_write_1h INTEGER, reasoning INTEGER, searches INTEGER,
        replay INTEGER, at INTEGER, label INTEGER, since INTEGER
    );
INSERT INTO "usage_calls" VALUES(-3855777360089029306,0,0,43,1,1,42,0,0,0,0,0,0,1892462400000,-5484242972260299041,0);
CREATE TABLE usage_families (member INTEGER PRIMARY KEY, family INTEGER NOT NULL);
CREATE TABLE usage_files (
        source INTEGER NOT NULL,
        key BLOB NOT NULL,
        finished BLOB,  -- the file's signature, if it was read to its end
        turn INTEGER NOT NULL,
        flawed INTEGER NOT NULL,
        cursor BLOB NOT NULL,
        UNIQUE (source, key)
    );
INSERT INTO "usage_files" VALUES(1,X'2F746D702F746D70753362397A6E71712F2E636C617564652F70726F6A656374732F2D776F726B2F612E6A736F6E6C',X'95A739393430373131CCF3CF18F640BF7047AE2DCF18F640BF7047AE2DC0',1,0,X'9DC42F2F746D702F746D70753362397A6E71712F2E636C617564652F70726F6A656374732F2D776F726B2F612E6A736F6E6C95A739393430373131CCF3CF18F640BF7047AE2DCF18F640BF7047AE2DC0CCF3C410E911ED7EADD71FF7D8F88B3B384980C9C281A96861735F7573616765C3C3010000C0C0C0');
CREATE TABLE usage_labels (
        id INTEGER PRIMARY KEY,
        agent TEXT NOT NULL, provider TEXT, model TEXT, speed TEXT, project TEXT, conversation TEXT
    );
INSERT INTO "usage_labels" VALUES(-5484242972260299041,'claude',NULL,'claude-haiku-4-5',NULL,'/code','s');
CREATE TABLE usage_overrides (
        model TEXT NOT NULL, since TEXT NOT NULL, price TEXT NOT NULL, PRIMARY KEY (model, since)
    );
CREATE TABLE usage_rows (row INTEGER PRIMARY KEY, version INTEGER NOT NULL, call INTEGER NOT NULL);
CREATE TABLE usage_settings (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        settings TEXT NOT NULL,
        maintained_at INTEGER,
        prices_refreshed_at INTEGER
    );
INSERT INTO "usage_settings" VALUES(1,'{}',NULL,NULL);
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
INSERT INTO "usage_sources" VALUES(1,'claude','claude','/home/user/.claude',0,1,NULL,'current',NULL,0,1893542400000,NULL);
CREATE TABLE usage_tariffs (offer TEXT PRIMARY KEY, edition TEXT NOT NULL, tariff BLOB NOT NULL);
CREATE UNIQUE INDEX bide_jobs_name ON bide_jobs (name) WHERE removal IS NULL;
CREATE INDEX bide_jobs_extension ON bide_jobs (extension) WHERE extension IS NOT NULL;
CREATE INDEX bide_jobs_revision ON bide_jobs (revision);
CREATE INDEX bide_triggers_job ON bide_triggers (job_id);
CREATE INDEX bide_triggers_event ON bide_triggers (event) WHERE event IS NOT NULL;
CREATE INDEX bide_triggers_opens ON bide_triggers (opens_at) WHERE opens_at IS NOT NULL;
CREATE INDEX bide_triggers_wake ON bide_triggers (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX bide_runs_ready ON bide_runs (queue) WHERE state = 'ready';
CREATE INDEX bide_runs_state ON bide_runs (state, job_id) WHERE state <> 'ready';
CREATE INDEX bide_runs_due ON bide_runs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX bide_runs_deadline ON bide_runs (deadline) WHERE deadline IS NOT NULL AND state <> 'running';
CREATE INDEX bide_runs_attention ON bide_runs (job_id, state) WHERE attention = 1;
CREATE UNIQUE INDEX bide_runs_open_name ON bide_runs (job_id, open_name) WHERE open_name IS NOT NULL;
CREATE INDEX bide_steps_event ON bide_steps (event, scope) WHERE event IS NOT NULL;
CREATE INDEX usage_files_flawed ON usage_files (source) WHERE flawed;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('bide_jobs',9);
INSERT INTO "sqlite_sequence" VALUES('bide_owners',1);
INSERT INTO "sqlite_sequence" VALUES('usage_sources',1);
COMMIT;

"""Small logs, as the agents write them."""

import json
import sqlite3
from contextlib import closing

NOON = "2029-12-20T12:00:00.000Z"
COUNTS = ("calls", "input", "output", "cache_read", "cache_write", "total")


def text(*records):
    return b"".join(json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in records)


def write(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(record if isinstance(record, bytes) else text(record) for record in records))
    return path


def append(path, *records):
    with path.open("ab") as file:
        file.write(b"".join(record if isinstance(record, bytes) else text(record) for record in records))


def counts(row):
    return {name: getattr(row, name) for name in COUNTS}


def collected(collector):
    """Calls and output, after a collection."""
    collector.collect()
    totals = collector.report().totals
    return totals.calls, totals.output


def transcript(home, name="a"):
    return home / ".claude" / "projects" / "-work" / f"{name}.jsonl"


def response(id, output=10, *, at=NOON, model="claude-haiku-4-5", usage=None, **line):
    message = {
        "id": id,
        "model": model,
        "content": [{"type": "text", "text": "a private thought"}],
        "usage": {"input_tokens": 1, "output_tokens": output, **(usage or {})},
    }
    return {"type": "assistant", "timestamp": at, "sessionId": "s", "cwd": "/code", "message": message, **line}


def prompt(length):
    return {"type": "user", "message": {"role": "user", "content": "x" * length}}


def rollout(home, name, folder="sessions/2029/12/20"):
    return home / ".codex" / folder / f"rollout-{name}.jsonl"


def codex(kind, at=NOON, **payload):
    return {"timestamp": at, "type": kind, "payload": payload}


def opening(id, **meta):
    return text(codex("session_meta", id=id, cwd="/code", **meta), codex("turn_context", model="gpt-5.4"))


def used(output):
    return {"input_tokens": 10 * output, "cached_input_tokens": 4 * output, "output_tokens": output}


def token_count(total, last, at=NOON):
    info = {"total_token_usage": used(total)} | ({} if last is None else {"last_token_usage": used(last)})
    return codex("event_msg", at, type="token_count", info=info)


def usage_record(id, thread, output):
    return codex("token_usage_record", response_id=id, thread_id=thread, model="gpt-5.4", usage=used(output))


def chat(home, name="session-1.jsonl", project="app"):
    return home / ".gemini" / "tmp" / project / "chats" / name


def reply(id, output):
    tokens = output and {"input": 100, "cached": 40, "output": output - 1, "thoughts": 1, "tool": 0}
    return {"id": id, "type": "gemini", "timestamp": NOON, "model": "gemini-2.5-pro", "thoughts": [], "tokens": tokens}


def message(created, output, *, finished=True, **tokens):
    began = 1_800_000_000_000 + created
    return {
        "role": "assistant",
        "modelID": "gpt-5.4",
        "providerID": "openai",
        "time": {"created": began} | ({"completed": began + 5} if finished else {}),
        "tokens": {"input": 7, "output": output, "reasoning": 0, "cache": {"read": 0, "write": 0}} | tokens,
    }


class OpenCode:
    def __init__(self, home, version="1.19.5"):
        self.path = home / ".local" / "share" / "opencode" / "opencode.db"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._clock = 1_700_000_000_000
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript(f"""
                PRAGMA journal_mode = WAL;
                CREATE TABLE message (id TEXT PRIMARY KEY, session_id, time_created, time_updated, data);
                CREATE TABLE part (id TEXT PRIMARY KEY, message_id, data);
                CREATE INDEX part_of_message ON part (message_id);
                CREATE TABLE session (id TEXT PRIMARY KEY, directory, version);
                INSERT INTO session VALUES ('s', '/code', '{version}');
            """)

    def run(self, sql, *rows):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.executemany(sql, rows) if rows else db.executescript(sql)

    def put(self, session="s", **messages):
        self._clock += 1000
        self.run(
            """INSERT INTO message VALUES (?, ?, 0, ?, ?)
            ON CONFLICT (id) DO UPDATE SET time_updated = excluded.time_updated, data = excluded.data""",
            *((id, session, self._clock, json.dumps(data)) for id, data in messages.items()),
        )


def calls(collector):
    return collector.report().totals.calls


def starts(app, job):
    return sorted(receipt.started_at for run in app.runs(job) for receipt in app.run(run.id).receipts())


def tier(name):
    return codex("event_msg", type="thread_settings_applied", thread_settings={"service_tier": name} if name else {})


def rate_limits(percent, at, resets_at, **more):
    window = {"used_percent": percent, "window_minutes": 300, "resets_at": resets_at}
    return codex("event_msg", at, type="token_count", info=None, rate_limits={"primary": window, **more})


def database(path, **tables):
    """Adds rows, given as dictionaries, to tables that are made from their keys."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        for table, rows in tables.items():
            names = list(dict.fromkeys(name for row in rows for name in row))
            db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(names)})")
            query = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
            db.executemany(query, [[row.get(name) for name in names] for row in rows])
    return path


def change(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def forget_cursors(collector):
    with collector.app.tables.write() as sql:
        sql.execute("DELETE FROM usage_files")


def everything(collector, *more):
    return collector.report("day", by=["source", "model", "project", "conversation", *more], tz="UTC").rows

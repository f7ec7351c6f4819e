"""The notes, the outbox that sends each change to the app's server, and what plug-ins are offered."""

import os
from pathlib import Path

import bide

SERVER = os.environ.get("NOTES_SERVER", "http://127.0.0.1:8000")

app = bide.App("notes")
app.tables.migrate("notes", ["CREATE TABLE notes (id INTEGER PRIMARY KEY, title TEXT UNIQUE, text TEXT NOT NULL)"])


def titles() -> list[str]:
    with app.tables.read() as sql:
        return [title for (title,) in sql.execute("SELECT title FROM notes ORDER BY title")]


def read(title: str) -> dict[str, str]:
    with app.tables.read() as sql:
        (text,) = sql.execute("SELECT text FROM notes WHERE title = ?", [title]).fetchone()
    return {"title": title, "text": text}


def store(sql: bide.HostSql, notes: dict[str, str]) -> None:
    sql.executemany(
        "INSERT INTO notes (title, text) VALUES (?, ?) ON CONFLICT (title) DO UPDATE SET text = excluded.text",
        notes.items(),
    )


def save(title: str, text: str) -> None:
    """The note and its place in the outbox are stored in one transaction, so a crash cannot part them."""
    with app.tables.write() as sql:
        store(sql, {title: text})
        deliver.options(connection=sql).enqueue(title=title, text=text)
    announce(title)


@app.job(
    partition=bide.Partition("title", ordered=True),
    when=bide.Online(if_unknown="run"),
    idempotent=True,
    retry=bide.Exponential(attempts=50),
)
def deliver(ctx: bide.Context, title: str, text: str) -> None:
    """The changes of one note arrive in the order in which they were made."""
    response = ctx.http.post(f"{SERVER}/changes", json={"title": title, "text": text})
    if response.status != 200:
        raise bide.Retry(f"the server answered {response.status}")


@app.job(idempotent=True, priority="interactive", on_commit=store)
def import_folder(ctx: bide.Context, folder: str) -> None:
    notes = {file.stem: file.read_text("utf-8-sig", "replace") for file in sorted(Path(folder).glob("*.txt"))}
    ctx.commit(notes)
    for title in notes:
        ctx.check()
        announce(title)


def announce(title: str) -> None:
    """A scope is a short path of plain words, so the note is named by its id."""
    with app.tables.read() as sql:
        (row,) = sql.execute("SELECT id FROM notes WHERE title = ?", [title]).fetchone()
    app.emit("saved", scope=str(row))


def read_row(row: str) -> dict[str, str]:
    with app.tables.read() as sql:
        title, text = sql.execute("SELECT title, text FROM notes WHERE id = ?", [int(row)]).fetchone()
    return {"title": title, "text": text}


def install(review: bide.Review) -> None:
    """A new plug-in has missed the earlier notes. An event with no scope has plug-ins ask for them all."""
    app.extensions.install(review)
    if not review.replaces and titles():
        app.emit("saved")


app.extensions.host_version("1.0")
app.extensions.permission("notes.read", "read your notes")
app.extensions.event("saved", "a note is saved", data=read_row, needs="notes.read")


@app.extensions.call("notes.page", needs="notes.read", timeout="10s")
def page(extension: str, after: str = "") -> list[dict[str, str]]:
    """The next hundred notes, by title."""
    with app.tables.read() as sql:
        rows = sql.execute("SELECT title, text FROM notes WHERE title > ? ORDER BY title LIMIT 100", [after])
        return [{"title": title, "text": text} for title, text in rows]

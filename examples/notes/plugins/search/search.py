"""A full-text index of the notes, in the plug-in's own folder."""

import sqlite3
from collections.abc import Iterator

import bide


def connect(ctx: bide.ExtensionContext) -> sqlite3.Connection:
    db = sqlite3.connect(ctx.folder / "index.db")
    ctx.cleanup(db.close)
    db.execute("CREATE VIRTUAL TABLE IF NOT EXISTS notes USING fts5(title, text)")
    return db


def every_note(ctx: bide.ExtensionContext) -> Iterator[dict[str, str]]:
    after = ""
    while page := ctx.call("notes.page", after=after):
        yield from page
        after = page[-1]["title"]


def index(ctx: bide.ExtensionContext) -> None:
    with connect(ctx) as db:
        if ctx.rescan or not db.execute("SELECT 1 FROM notes").fetchone():
            db.execute("DELETE FROM notes")
            db.executemany("INSERT INTO notes VALUES (:title, :text)", every_note(ctx))
            return
        for note in map(ctx.read, ctx.handles):
            db.execute("DELETE FROM notes WHERE title = :title", note)
            db.execute("INSERT INTO notes VALUES (:title, :text)", note)


def find(ctx: bide.ExtensionContext, words: str) -> list[str]:
    query = " ".join('"' + word.replace('"', '""') + '"' for word in words.split())
    sql = "SELECT title FROM notes WHERE notes MATCH ? ORDER BY rank, title LIMIT ?"
    return [title for (title,) in connect(ctx).execute(sql, [query, int(ctx.settings["limit"])])]

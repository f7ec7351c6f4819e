"""Writes all notes to one file each day, in a folder that the user chose."""

import json

import bide


def write(ctx: bide.ExtensionContext) -> None:
    notes: list[dict[str, str]] = []
    while page := ctx.call("notes.page", after=notes[-1]["title"] if notes else ""):
        notes += page
        ctx.progress(len(notes))
    # An attempt can be killed at any moment, so the file appears only when it is whole.
    draft = ctx.folders["exports"] / "notes.json.draft"
    draft.write_text(json.dumps(notes, indent=1), "utf-8")
    draft.replace(draft.with_suffix(""))
    ctx.notify(f"Exported {len(notes)} notes")

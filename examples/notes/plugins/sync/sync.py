"""Copies the notes that have changed to the user's own server."""

import bide


def push(ctx: bide.ExtensionContext) -> None:
    # These go even in a rescan, since one that was cut short does not go back to the notes that it has passed.
    send(ctx, [ctx.read(handle) for handle in ctx.handles])
    while ctx.rescan and (page := ctx.call("notes.page", after=ctx.state.get("after", ""))):
        send(ctx, page)
        ctx.state["after"] = page[-1]["title"]
        ctx.commit()


def send(ctx: bide.ExtensionContext, notes: list[dict[str, str]]) -> None:
    if not notes:
        return
    token = ctx.settings["token"]
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    response = ctx.http.post(ctx.settings["server"], json=notes, headers=headers)
    if response.status != 200:
        raise bide.Retry(f"the server answered {response.status}")

"""An offline outbox. `bide --app outbox:app run` delivers it."""

import http.client
import os
from contextlib import closing

import bide

app = bide.App("outbox")


@app.job(idempotent=True, retry=bide.Exponential(base="100ms", max_delay="1s", attempts=100), timeout="10s")
def send(ctx: bide.Context, text: str) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", int(os.environ["INBOX_PORT"]), timeout=5)) as server:
        server.request("POST", "/", text.encode(), {"Idempotency-Key": ctx.key})
        status = server.getresponse().status
    if status != 200:
        raise bide.Retry(f"the server answered {status}")

"""A chat that is one large JSON value."""

import io
import json
import tracemalloc

import pytest
from usage import logs
from usage.logs import collected, reply, write

from bide.usage.reader import documents


@pytest.mark.parametrize("read", [1, 2, 3, 7, 1000])
@pytest.mark.parametrize("indent", [None, 2])
def test_items_are_cut_out_wherever_a_read_ends(monkeypatch, read, indent):
    monkeypatch.setattr(documents, "READ", read)
    items = [{"text": '}]\\"{[ é\\', "messages": [{}]}, {}, {"a": [[], {"b": '"messages":['}]}]
    others = {"before": {"messages": [{"no": 1}]}, "list": [{"no": 2}], "messages": [], "after": ["]"]}
    data = json.dumps(others | {"messages": [None, *items, "}"]}, indent=indent, ensure_ascii=False).encode()
    assert json.loads(documents.without_items(io.BytesIO(data), "messages", lambda: None)) == others
    assert [json.loads(item) for item in documents.items(io.BytesIO(data), "messages", lambda: None)] == items


def test_a_large_gemini_chat_is_never_held_whole(collector, home):
    path = write(logs.chat(home, "session-1.json"), {"messages": [reply("0", 2)]})
    collector.collect()  # This keeps imports out of the measurement.
    messages = [reply(str(n), 2) | {"content": "x" * 100_000 + "\ud83d"} for n in range(200)]
    whole = b"\xef\xbb\xbf" + json.dumps({"messages": messages, "sessionId": "named last"}, indent=2).encode()
    write(path, whole[:-50_000])
    assert collector.collect()[0].skipped[0].malformed == 1
    write(path, whole)
    tracemalloc.start()
    try:
        (source,) = collector.collect()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(whole) / 5
    assert (source.skipped, collected(collector)) == ([], (200, 400))
    row = collector.report(None, by=["conversation"]).rows[0]
    assert row.labels == {"conversation": "named last"}

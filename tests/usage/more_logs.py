"""Small logs of the other ten agents. Each call has 200 tokens of fresh input, 600 read and 100 written."""

import json
import sys
from pathlib import Path

from usage import logs
from usage.logs import NOON, database, write

from bide.usage.adapters.locations import ROOTS

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

compress = zstd.compress
SECONDS = 1_892_462_400
MILLIS = SECONDS * 1000
"""Both are NOON."""


def root(home, agent, ending=""):
    return next(path for path in ROOTS[agent]({}, home) if Path(path).name.endswith(ending))


def at(minute):
    return f"2029-12-20T12:{minute:02}:00.250Z"


def copilot_usage(output, calls=1):
    counts = {"inputTokens": 900, "cacheReadTokens": 600, "cacheWriteTokens": 100}
    return {name: calls * count for name, count in counts.items()} | {"outputTokens": output}


def copilot_events(home, *events):
    start = {"type": "session.start", "timestamp": NOON, "data": {"sessionId": "s", "context": {"cwd": "/code"}}}
    return write(home / ".copilot" / "session-state" / "s" / "events.jsonl", start, *events)


def copilot_record(minute, output):
    usage = copilot_usage(output) | {"model": "m"}
    return {"type": "session.usage_record", "timestamp": at(minute), "data": {"usage": usage}}


def copilot_run(minute, answers, calls, output):
    metrics = {"m": {"requests": {"count": calls}, "usage": copilot_usage(output, calls)}}
    answer = {"type": "assistant.message", "timestamp": at(minute), "data": {"outputTokens": 7}}
    shutdown = {"type": "session.shutdown", "timestamp": at(minute + 1), "data": {"modelMetrics": metrics}}
    return logs.text(*[answer] * answers, shutdown)


def copilot_row(minute, output):
    counts = {"input_tokens": 900, "output_tokens": output, "cache_read_tokens": 600, "cache_write_tokens": 100}
    return {"session_id": "s", "created_at": at(minute), "model": "m", **counts}


def copilot_rows(home, *rows):
    sessions = [{"id": "s", "cwd": "/code"}]
    return database(home / ".copilot" / "session-store.db", assistant_usage_events=rows, sessions=sessions)


def cline_message(id, output):
    metrics = {"inputTokens": 900, "outputTokens": output, "cacheReadTokens": 600, "cacheWriteTokens": 100}
    return {"id": id, "role": "assistant", "ts": MILLIS, "modelInfo": {"id": "m", "provider": "p"}, "metrics": metrics}


def cline_session(folder, name, *messages, member=None):
    write(folder / name / f"{name}.json", {"cwd": "/code", "metadata": {"usage": {"inputTokens": 5}}})
    return write(folder / name / f"{member or name}.messages.json", {"messages": messages})


def request(offset, output, prompt=900, say="api_req_started"):
    counts = {"tokensIn": prompt, "tokensOut": output, "cacheReads": 600, "cacheWrites": 100} if output else {}
    return {"ts": MILLIS + offset, "type": "say", "say": say, "text": json.dumps(counts)}


def task(folder, *entries):
    return write(folder / "tasks" / "t" / "ui_messages.json", list(entries))


def qwen_chat(home, name="s", folder="projects/p/chats"):
    return home / ".qwen" / folder / f"{name}.jsonl"


def qwen_telemetry(id, output, **line):
    counts = {"input_token_count": 800, "cached_content_token_count": 600, "total_token_count": 800 + output}
    event = {"event.name": "qwen-code.api_response", "model": "m", "output_token_count": output, **counts}
    about = {"uuid": id, "timestamp": NOON, "sessionId": "s", "cwd": "/code", "type": "system"}
    return about | {"systemPayload": {"uiEvent": event}} | line


def qwen_answer(id, output, thoughts=0):
    usage = {"promptTokenCount": 800, "cachedContentTokenCount": 600, "candidatesTokenCount": output}
    usage |= {"thoughtsTokenCount": thoughts, "totalTokenCount": 800 + output + thoughts}
    return {"uuid": id, "timestamp": NOON, "sessionId": "s", "type": "assistant", "model": "m", "usageMetadata": usage}


def kimi_wire(home, session="s", agent="main"):
    return home / ".kimi-code" / "sessions" / "w" / session / "agents" / agent / "wire.jsonl"


def kimi_record(offset, output, **more):
    usage = {"inputOther": 200, "output": output, "inputCacheRead": 600, "inputCacheCreation": 100}
    return {
        "type": "usage.record",
        "agentId": "main",
        "model": "alias",
        "usage": usage,
        "time": MILLIS + offset,
        **more,
    }


def kimi_status(id, output, fresh=200):
    usage = {"input_other": fresh, "output": output, "input_cache_read": 600, "input_cache_creation": 100}
    payload = {"message_id": id, "token_usage": usage}
    return {"timestamp": SECONDS + 0.5, "message": {"type": "StatusUpdate", "payload": payload}}


def pi_session(home, name="s"):
    return home / ".pi" / "agent" / "sessions" / "p" / f"{name}.jsonl"


def pi_header(id="s", time=NOON, **more):
    return {"type": "session", "id": id, "timestamp": time, "cwd": "/code", **more}


def pi_usage(output):
    return {"input": 200, "output": output, "cacheRead": 600, "cacheWrite": 100}


def pi_message(id, output, minute=1, role="assistant", model="m"):
    message = {"role": role, "provider": "p", "model": model, "usage": pi_usage(output)}
    return {"type": "message", "id": id, "timestamp": at(minute), "message": message}


def openclaw(home, **tables):
    return database(home / ".openclaw" / "agents" / "main" / "agent" / "openclaw-agent.sqlite", **tables)


def openclaw_event(seq, entry, session="s", packed=False):
    text = entry if isinstance(entry, bytes) else json.dumps(entry).encode()
    stored = (None, compress(text)) if packed else (text.decode(errors="replace"), None)
    return {"session_id": session, "seq": seq, "event_json": stored[0], "event_zstd": stored[1]}


def hermes_sums(calls, output):
    counts = {"input_tokens": 200 * calls, "cache_read_tokens": 600 * calls, "cache_write_tokens": 100 * calls}
    return {"model": "m", "api_call_count": calls, "output_tokens": output, **counts}


def hermes_session(calls, output, id="s"):
    return {"id": id, "cwd": "/code", "started_at": SECONDS, **hermes_sums(calls, output)}


def hermes_row(calls, output, task="", id="s"):
    return {"session_id": id, "task": task, "first_seen": SECONDS, "last_seen": SECONDS + 60} | hermes_sums(
        calls, output
    )


def goose(home, **tables):
    return database(root(home, "goose") / "sessions" / "sessions.db", **tables)


def goose_session(calls, output, id="s", day="2029-12-20"):
    sums = {"input": 900 * calls, "output": output, "cache_read": 600 * calls, "cache_write": 100 * calls}
    about = {"id": id, "working_dir": "/code", "model_config_json": '{"model_name":"m"}', "input_tokens": 5}
    times = {"created_at": f"{day} 12:00:00", "updated_at": f"{day} 13:00:00"}
    return about | times | {f"accumulated_{name}_tokens": count for name, count in sums.items()}


def goose_row(id, output, days=0, source=None):
    counts = {"input_tokens": 900, "output_tokens": output, "cache_read_tokens": 600, "cache_write_tokens": 100}
    about = {"id": id, "session_id": "s", "created_timestamp": SECONDS + days * 86400, "cost_source": source}
    return about | {"model": "m", **counts}

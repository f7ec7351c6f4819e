"""Write a seeded corpus of Claude Code and Codex logs whose true usage is known.

    python bench/usage_corpus.py OUT --megabytes 1000 --seed 1

OUT is laid out as a home directory (.claude/projects, .codex/sessions and
.codex/archived_sessions). OUT/truth.json holds the totals per source, UTC day
and model, in disjoint buckets: input excludes cached tokens and output includes
reasoning. Every model call is counted once, however often the logs repeat it.
"""

from __future__ import annotations

import argparse
import base64
import json
import math
import random
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

Record = dict[str, Any]

START = datetime(2026, 3, 1, tzinfo=UTC)
DAYS = 60
PROJECTS = 12
CLAUDE_SHARE = 0.6
CLAUDE_MODELS = ("claude-opus-4-6", "claude-sonnet-4-6")
CLAUDE_SUBAGENT_MODEL = "claude-haiku-4-5-20251001"
CODEX_MODELS = ("gpt-5.3-codex", "gpt-5.4")
CONTEXT_LIMIT = 170_000
POOL_CHARS = 2_000_000
# Tool output quotes the very keys a byte prefilter looks for; JSON escapes them.
DECOYS = ('{"usage":{"input_tokens":7}}', '"type":"token_count"', "naïve → 完成")
WORDS = (
    "return if err != nil { } func def self import the a to of and value result "
    'context test assert path file config session "name": "id" error for in range'
)


@dataclass
class Clock:
    """The time within one session; it only moves forward."""

    rng: random.Random
    now: datetime

    def tick(self, max_seconds: float = 8.0) -> str:
        self.now += timedelta(milliseconds=self.rng.randint(1, int(max_seconds * 1000)))
        return self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass
class Corpus:
    """Random material, the output directory and the ledger of true usage."""

    root: Path
    rng: random.Random
    written: Counter[str] = field(default_factory=Counter)
    truth: defaultdict[tuple[str, str, str], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def __post_init__(self) -> None:
        words = WORDS.split()
        lines = ["\t" + " ".join(self.rng.choices(words, k=self.rng.randint(2, 18))) for _ in range(POOL_CHARS // 30)]
        for index in range(0, len(lines), 400):
            lines[index] = self.rng.choice(DECOYS)
        self._text = "\n".join(lines)[:POOL_CHARS]
        self._blob = base64.b64encode(self.rng.randbytes(POOL_CHARS)).decode()

    def size(self, median: float, sigma: float, limit: int = 450_000) -> int:
        return max(1, min(limit, int(self.rng.lognormvariate(math.log(median), sigma))))

    def text(self, median: float, sigma: float = 1.0) -> str:
        return self._slice(self._text, self.size(median, sigma))

    def blob(self, median: float, sigma: float = 0.6) -> str:
        return self._slice(self._blob, self.size(median, sigma))

    def _slice(self, pool: str, length: int) -> str:
        start = self.rng.randrange(len(pool) - length)
        return pool[start : start + length]

    def uuid(self) -> str:
        return str(uuid.UUID(int=self.rng.getrandbits(128), version=4))

    def ident(self, prefix: str) -> str:
        return f"{prefix}{self.rng.getrandbits(96):024x}"

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def clock(self) -> Clock:
        return Clock(self.rng, START + timedelta(seconds=self.rng.randrange(DAYS * 86400)))

    def count(self, source: str, stamp: str, model: str, **tokens: int) -> None:
        self.truth[source, stamp[:10], model].update(calls=1, **tokens)

    def write(self, source: str, relative: str, records: Iterable[Record]) -> None:
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as out:
            for record in records:
                line = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
                self.written[source] += out.write(line.encode() + b"\n")


class ClaudeTranscript:
    """One Claude Code transcript: a main session or a subagent's side chain."""

    def __init__(self, corpus: Corpus, clock: Clock, cwd: str, session: str, agent: str | None = None) -> None:
        self.corpus, self.clock, self.cwd = corpus, clock, cwd
        self.session, self.agent = session, agent
        self.model = CLAUDE_SUBAGENT_MODEL if agent else corpus.rng.choice(CLAUDE_MODELS)
        self.long_cache = agent is None and corpus.chance(0.6)
        self.context = 0
        self.parent: str | None = None
        self.records: list[Record] = []

    def add(self, kind: str, stamp: str | None = None, **body: Any) -> None:
        own = self.corpus.uuid()
        self.records.append(
            {
                "parentUuid": self.parent,
                "isSidechain": self.agent is not None,
                "userType": "external",
                "cwd": self.cwd,
                "sessionId": self.session,
                "version": "2.1.39",
                "gitBranch": "main",
                **({"agentId": self.agent} if self.agent else {}),
                "slug": "quiet-amber-river",
                "type": kind,
                **body,
                "uuid": own,
                "timestamp": stamp or self.clock.tick(),
            }
        )
        self.parent = own

    def call(self) -> None:
        """Add one model call, its tool result and the bookkeeping around them."""
        corpus = self.corpus
        tool = corpus.ident("toolu_")
        self._response(tool)
        for _ in range(corpus.rng.choice((0, 0, 1, 1, 2, 4))):
            data = {"type": "bash_progress", "output": corpus.text(150), "totalLines": 3}
            self.add("progress", data=data, toolUseID=tool, parentToolUseID=tool)
        output = corpus.text(1000, 1.7)
        block = {"tool_use_id": tool, "type": "tool_result", "content": output}
        self.add(
            "user",
            message={"role": "user", "content": [block]},
            toolUseResult={"stdout": output, "stderr": "", "interrupted": False},
        )
        if corpus.chance(0.15):
            self.add("system", subtype="turn_duration", durationMs=corpus.size(9000, 1))
            snapshot = {"trackedFileBackups": {"main.py": corpus.blob(400)}}
            self.records.append({"type": "file-history-snapshot", "snapshot": snapshot})
            self.add("user", message={"role": "user", "content": corpus.text(200)})
        if corpus.chance(0.004):
            error = [{"type": "text", "text": "API Error: 529"}]
            message = self._message(corpus.uuid(), "<synthetic>", error, self._usage(0, 0, 0, 0))
            self.add("assistant", message=message, isApiErrorMessage=True)

    def _response(self, tool: str) -> None:
        corpus = self.corpus
        if self.context > CONTEXT_LIMIT:
            self.context = 0
        fresh, output = corpus.size(3, 1), corpus.size(220, 1.1, 30_000) + 10
        read, write = self.context, corpus.size(900 if self.context else 18_000, 1, 25_000)
        self.context += write
        blocks: list[Record] = []
        if corpus.chance(0.6):
            thought = {"thinking": corpus.text(250), "signature": corpus.blob(600)}
            blocks.append({"type": "thinking", **thought})
        if corpus.chance(0.6):
            blocks.append({"type": "text", "text": corpus.text(150, 1.3)})
        command = {"command": corpus.text(200, 1.4)}
        blocks.append({"type": "tool_use", "id": tool, "name": "Bash", "input": command})

        # Each block gets a line; in some calls only the last has the final count.
        early = corpus.rng.randint(1, 9) if corpus.chance(0.3) else output
        message_id, request_id = corpus.ident("msg_"), corpus.ident("req_")
        stamps = [self.clock.tick(3) for _ in blocks]
        if stamps[0][:10] != stamps[-1][:10]:  # This keeps the call's day unambiguous.
            stamps = [stamps[-1]] * len(blocks)
        for block, stamp in zip(blocks, stamps, strict=True):
            usage = self._usage(fresh, write, read, output if block is blocks[-1] else early)
            message = self._message(message_id, self.model, [block], usage)
            self.add("assistant", stamp, message=message, requestId=request_id)
        corpus.count(
            "claude",
            stamps[0],
            self.model,
            input=fresh,
            output=output,
            cache_read=read,
            cache_write=write,
            cache_write_1h=write if self.long_cache else 0,
        )

    def _usage(self, fresh: int, write: int, read: int, output: int) -> Record:
        return {
            "input_tokens": fresh,
            "cache_creation_input_tokens": write,
            "cache_read_input_tokens": read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": 0 if self.long_cache else write,
                "ephemeral_1h_input_tokens": write if self.long_cache else 0,
            },
            "output_tokens": output,
            "service_tier": "standard",
        }

    @staticmethod
    def _message(ident: str, model: str, content: list[Record], usage: Record) -> Record:
        return {
            "model": model,
            "id": ident,
            "type": "message",
            "role": "assistant",
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": usage,
        }

    def echo(self, child: ClaudeTranscript) -> None:
        """Repeat a subagent's messages inside progress records, as the parent does."""
        for record in child.records:
            if record["type"] in ("assistant", "user"):
                keys = ("type", "timestamp", "message", "requestId", "uuid")
                inner = {key: record[key] for key in keys if key in record}
                data = {"message": inner, "type": "agent_progress", "agentId": child.agent}
                self.add("progress", record["timestamp"], data=data)


def write_claude_session(corpus: Corpus) -> None:
    """Write a session with its subagents and, sometimes, a fork that copies it."""
    cwd = f"/home/dev/project{corpus.rng.randrange(PROJECTS)}"
    folder = f".claude/projects/{cwd.replace('/', '-')}"
    main = ClaudeTranscript(corpus, corpus.clock(), cwd, corpus.uuid())
    for _ in range(corpus.size(45, 0.9, 1500)):
        main.call()
        if corpus.chance(0.012):
            agent = corpus.ident("a")[:17]
            child = ClaudeTranscript(corpus, main.clock, cwd, main.session, agent)
            for _ in range(corpus.size(10, 0.7, 100)):
                child.call()
            main.echo(child)
            name = f"{folder}/{main.session}/subagents/agent-{agent}.jsonl"
            corpus.write("claude", name, child.records)
    corpus.write("claude", f"{folder}/{main.session}.jsonl", main.records)
    if corpus.chance(0.05):
        fork = ClaudeTranscript(corpus, main.clock, cwd, corpus.uuid())
        fork.records = [
            {**record, "sessionId": fork.session} if "sessionId" in record else record for record in main.records
        ]
        for _ in range(corpus.size(20, 0.8, 500)):
            fork.call()
        corpus.write("claude", f"{folder}/{fork.session}.jsonl", fork.records)


class CodexRollout:
    """One Codex rollout in the format that reports usage by token_count events."""

    def __init__(self, corpus: Corpus, clock: Clock, parent: CodexRollout | None = None) -> None:
        self.corpus, self.clock = corpus, clock
        self.thread = corpus.uuid()
        self.model = corpus.rng.choice(CODEX_MODELS)
        self.total: Counter[str] = Counter()
        self.info: Record | None = None
        self.context = 0
        self.records: list[Record] = []
        self.started = clock.tick(600)
        meta = {
            "id": self.thread,
            **({"forked_from_id": parent.thread} if parent else {}),
            "timestamp": self.started,
            "cwd": f"/home/dev/project{corpus.rng.randrange(PROJECTS)}",
            "originator": "codex_cli_rs",
            "cli_version": "0.120.0",
            "source": "cli",
            "model_provider": "openai",
            "base_instructions": {"text": corpus.text(14_000, 0.1)},
        }
        self.records.append({"timestamp": self.started, "type": "session_meta", "payload": meta})
        if parent:  # The copy is stamped with the time of the fork.
            self.records += [{**record, "timestamp": self.started} for record in parent.records]
            self.total, self.info = parent.total.copy(), parent.info
            self.context = parent.context
            clock.now += timedelta(seconds=5)

    def add(self, kind: str, **payload: Any) -> str:
        stamp = self.clock.tick(4)
        self.records.append({"timestamp": stamp, "type": kind, "payload": payload})
        return stamp

    def token_count(self) -> str:
        window = {"used_percent": 12.0, "window_minutes": 300, "resets_at": 1_780_000_000}
        limits = {"limit_id": "codex", "primary": window, "secondary": window, "credits": None}
        return self.add("event_msg", type="token_count", info=self.info, rate_limits=limits)

    def turn(self) -> None:
        corpus = self.corpus
        if corpus.chance(0.05):
            self.model = corpus.rng.choice(CODEX_MODELS)
        prompt = corpus.text(200)
        self.add("event_msg", type="task_started", turn_id=corpus.uuid())
        self.add("turn_context", approval_policy="on-request", model=self.model, effort="high")
        content = [{"type": "input_text", "text": prompt}]
        self.add("response_item", type="message", role="user", content=content)
        self.add("event_msg", type="user_message", message=prompt)
        for _ in range(corpus.size(7, 0.8, 120)):
            self.call()
        self.add("event_msg", type="task_complete", last_agent_message=corpus.text(600))

    def call(self) -> None:
        corpus = self.corpus
        if self.context > CONTEXT_LIMIT:
            self.compact()
        if corpus.chance(0.35):  # A rate-limit refresh repeats the previous counters.
            self.token_count()
        call = corpus.ident("call_")
        self.add("response_item", type="reasoning", encrypted_content=corpus.blob(1400))
        self.add("response_item", type="function_call", arguments=corpus.text(200), call_id=call)
        output = corpus.text(1500, 1.5)
        self.add("response_item", type="function_call_output", call_id=call, output=output)

        cached = self.context // 128 * 128
        self.context += corpus.size(1500 if self.context else 12_000, 0.9, 25_000)
        reasoning = corpus.size(90, 1.2, 20_000)
        produced = reasoning + corpus.size(130, 1, 10_000)
        last = {
            "input_tokens": self.context,
            "cached_input_tokens": cached,
            "output_tokens": produced,
            "reasoning_output_tokens": reasoning,
            "total_tokens": self.context + produced,
        }
        self.total.update(last)
        self._report(last)
        corpus.count(
            "codex",
            self.token_count(),
            self.model,
            input=self.context - cached,
            output=produced,
            cache_read=cached,
            reasoning=reasoning,
        )

    def compact(self) -> None:
        """Shrink the context; the event after it holds an estimate, not usage."""
        history = [{"type": "message", "content": self.corpus.text(40_000)}]
        self.add("compacted", message="", replacement_history=history)
        self.context = 0
        self._report(dict.fromkeys(self.total, 0) | {"total_tokens": self.corpus.size(9000, 0.3)})
        self.token_count()

    def _report(self, last: dict[str, int]) -> None:
        self.info = {
            "total_token_usage": dict(self.total),
            "last_token_usage": last,
            "model_context_window": 258_400,
        }

    def save(self) -> None:
        archived = self.corpus.chance(0.1)
        day = self.started[:10].replace("-", "/")
        folder = "archived_sessions" if archived else f"sessions/{day}"
        name = f"rollout-{self.started[:19].replace(':', '-')}-{self.thread}.jsonl"
        self.corpus.write("codex", f".codex/{folder}/{name}", self.records)


def write_codex_session(corpus: Corpus) -> None:
    """Write a rollout and, sometimes, a chain of forks that replay it."""
    clock, parent = corpus.clock(), None
    while parent is None or corpus.chance(0.12):
        rollout = CodexRollout(corpus, clock, parent)
        for _ in range(corpus.size(6, 1.0, 200)):
            rollout.turn()
        rollout.save()
        parent = rollout


def make_corpus(root: Path, megabytes: float, seed: int) -> Record:
    """Fill root with about that many megabytes of logs and return their truth."""
    corpus = Corpus(root, random.Random(seed))
    while corpus.written["claude"] < megabytes * 1e6 * CLAUDE_SHARE:
        write_claude_session(corpus)
    while corpus.written["codex"] < megabytes * 1e6 * (1 - CLAUDE_SHARE):
        write_codex_session(corpus)
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    rows = []
    for (source, day, model), tokens in sorted(corpus.truth.items()):
        totals[source].update(tokens)
        rows.append({"source": source, "day": day, "model": model, **tokens})
    truth = {"seed": seed, "bytes": corpus.written, "totals": totals, "rows": rows}
    (root / "truth.json").write_text(json.dumps(truth, indent=1) + "\n", encoding="utf-8")
    return truth


def main() -> None:
    parser = argparse.ArgumentParser(description="Write agent logs with known usage.")
    parser.add_argument("out", type=Path, help="a new or empty directory")
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if args.megabytes <= 0:
        parser.error("--megabytes must be positive")
    if args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} is not empty")
    print(json.dumps(make_corpus(args.out, args.megabytes, args.seed)["totals"], indent=1))


if __name__ == "__main__":
    main()

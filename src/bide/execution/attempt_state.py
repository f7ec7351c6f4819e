"""What an attempt has gathered and not yet stored. Its Context adds to it, and its Handler makes the outcome of it."""

from collections.abc import Callable, Sequence
from typing import Any

from bide.execution import batches
from bide.execution.payloads import to_plain_json
from bide.execution.runners.handlers import Link
from bide.model.errors import Conflict, InvalidInput
from bide.model.units import format_size
from bide.model.work import MAX_BATCH, MAX_CHILDREN, MAX_EFFECTS, Attempt, Changes, Commit, Committed, NewRun

_MOST_WARNINGS = 100


class AttemptState:
    # Most handlers use none of these, so each attempt starts with the class's values.
    checkpoint: dict[str, Any] | None = None
    job_state: dict[str, Any] | None = None
    children: tuple[()] | list[NewRun] = ()
    effects: tuple[()] | list[str] = ()
    warnings: tuple[()] | list[str] = ()
    cleanups: Sequence[Callable[[], object]] = ()
    saw_stop = False
    over = False
    _child_bytes = 0
    _commits = 0

    def __init__(self, attempt: Attempt, link: Link) -> None:
        self.attempt = attempt
        self.link = link

    @property
    def is_last(self) -> bool:
        return self.attempt.spent + 1 >= self.link.brief.max_attempts

    def add_child(self, run: NewRun) -> None:
        size = _size_of(run)
        if len(self.children) >= MAX_CHILDREN or self._child_bytes + size > MAX_BATCH:
            raise InvalidInput(
                f"one commit may hold {MAX_CHILDREN:,} child runs and {format_size(MAX_BATCH)} of their arguments: "
                "call ctx.commit() on the way"
            )
        self.children = self.children or []
        self.children.append(run)
        self._child_bytes += size

    def add_effect(self, reference: str) -> None:
        self.effects = [*self.effects[1 - MAX_EFFECTS :], reference]

    def add_warning(self, message: str) -> None:
        if len(self.warnings) >= _MOST_WARNINGS:
            raise InvalidInput(f"one commit may hold {_MOST_WARNINGS} warnings: call ctx.commit() on the way")
        self.warnings = [*self.warnings, message]

    def changes(self) -> Changes | None:
        if self.checkpoint is None and self.job_state is None and not self.children and not self.warnings:
            return None
        return Changes(
            _if_changed(self.checkpoint, self.attempt.checkpoint, "ctx.state"),
            _if_changed(self.job_state, self.attempt.job_state, "ctx.job_state"),
            list(self.children),
            warnings=list(self.warnings),
        )

    def next_commit(self, batch: object) -> Commit:
        if self.over:
            raise Conflict("this attempt's handler has returned, so it can commit no more")
        try:
            packed = None if batch is None else batches.pack(batch)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InvalidInput(f"the batch cannot be encoded: {error}") from None
        if packed and len(packed) > MAX_BATCH:
            raise InvalidInput(f"a batch of {format_size(len(packed))} is over {format_size(MAX_BATCH)}: split it")
        changes = self.changes() or Changes()
        return Commit(self.link.brief.slot, self.attempt.run, self._commits + 1, changes, packed, list(self.effects))

    def committed(self, commit: Commit, answer: Committed) -> Any:
        """Forget what has been stored, and keep what other tasks of the handler have added meanwhile."""
        if refusal := answer.exception():
            raise refusal
        self._commits += 1
        self.children = list(self.children[len(commit.changes.children) :])
        self._child_bytes = sum(map(_size_of, self.children))
        self.warnings = list(self.warnings[len(commit.changes.warnings) :])
        self.effects = list(self.effects[len(commit.effects) :])
        self.attempt.checkpoint = commit.changes.checkpoint or self.attempt.checkpoint
        self.attempt.job_state = commit.changes.job_state or self.attempt.job_state
        return None if answer.result is None else batches.unpack(answer.result)


def _size_of(run: NewRun) -> int:
    return len(run.payload.encode()) + len((run.metadata or "").encode())


def _if_changed(state: dict[str, Any] | None, stored: str | None, what: str) -> str | None:
    text = None if state is None else to_plain_json(state, what)
    return None if text == (stored or "{}") else text

"""Calling a job's function, and reducing whatever it does to one outcome."""

import inspect
import sys
import traceback
from collections.abc import Callable, Coroutine, Mapping
from contextvars import copy_context
from functools import cached_property
from typing import Any

import msgspec

from bide.execution.context import Context, Home
from bide.execution.payloads import Migration, Signature, annotations_of, to_json
from bide.execution.runners.handlers import Link, Target
from bide.execution.runners.tail import storable
from bide.model.encoding import decode_other, encode_other
from bide.model.errors import Cancelled, ErrorClass, InvalidInput
from bide.model.retry import Defer, Fail
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import OUTPUT_TAIL, RESULT_NOT_KEPT, Attempt, Cleaning, Outcome
from bide.store.base import HostSql

OnCommit = Callable[[HostSql, Any], object]
_LONGEST_ERROR = 1000
_LOOK_EVERY = 0.1


class Handler:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        home: Home,
        *,
        version: int = 1,
        migrate: Mapping[int, Migration] | None = None,
        on_commit: OnCommit | None = None,
        permanent: tuple[type[BaseException], ...] = (),
        portable: bool = True,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"{name} is a generator, so calling it would do nothing: make it a plain function")
        if not all(isinstance(kind, type) for kind in (permanent if isinstance(permanent, tuple) else [None])):
            raise InvalidInput(f"permanent takes a tuple of exception types, such as (KeyError,), not {permanent!r}")
        self.name, self.function, self.portable = name, function, portable
        self.signature = Signature(name, function, version, migrate or {})
        self.is_async = inspect.iscoroutinefunction(function)
        self._home, self._on_commit, self._permanent = home, on_commit, permanent

    def target(self) -> Target:
        target, module = self._home.locate(), self.function.__module__
        target.handler = self.name
        if module != "__main__":
            target.modules.append(module)
        else:
            main = sys.modules["__main__"]
            target.main_script, target.main_package = getattr(main, "__file__", None), main.__package__
        return target

    def call(self, attempt: Attempt, link: Link) -> Outcome:
        return copy_context().run(self._call, attempt, link)  # or a context variable would reach the thread's next run

    def _call(self, attempt: Attempt, link: Link) -> Outcome:
        ctx, started_at = Context(attempt, link, self._home), link.now()
        try:
            result = self.function(ctx, **self._arguments(attempt, link))
            if result is not None and inspect.iscoroutine(result):  # an async function behind a plain decorator
                result = _awaited(result, ctx)
            outcome = self._returned(ctx, result, started_at)
        except BaseException as error:
            outcome = self._raised(ctx, error, started_at)
        if ctx._cleanups:
            link.tell(Cleaning(link.brief.slot, msgspec.structs.replace(outcome, finished_at=link.now())))
            for action in reversed(ctx._cleanups):
                try:
                    if inspect.iscoroutine(pending := action()):
                        import asyncio

                        asyncio.run(pending)
                except BaseException as error:
                    _note_failed_cleanup(outcome, error)
        outcome.finished_at = link.now()
        return outcome

    async def call_async(self, attempt: Attempt, link: Link) -> Outcome:
        import asyncio

        ctx, started_at, task = Context(attempt, link, self._home), link.now(), asyncio.current_task()
        assert task is not None
        try:
            result = await self.function(ctx, **self._arguments(attempt, link))
            ctx._saw_stop |= link.stopping and task.cancelling() > 0  # a TaskGroup whose child fails cancels it too
            outcome = self._returned(ctx, result, started_at)
        except BaseException as error:
            ctx._saw_stop |= (link.stopping or isinstance(error, asyncio.CancelledError)) and task.cancelling() > 0
            outcome = self._raised(ctx, error, started_at)
        if ctx._cleanups:
            link.tell(Cleaning(link.brief.slot, msgspec.structs.replace(outcome, finished_at=link.now())))
            for action in reversed(ctx._cleanups):
                try:
                    if inspect.isawaitable(pending := action()):
                        await pending
                except BaseException as error:
                    _note_failed_cleanup(outcome, error)
        outcome.finished_at = link.now()
        return outcome

    def _arguments(self, attempt: Attempt, link: Link) -> dict[str, Any]:
        try:
            return self.signature.decode(attempt.payload, link.brief.version)
        except Exception as error:
            remedy = "add a version and a migration" if attempt.item is None else "see what its step fans out over"
            problem = f"its stored arguments do not fit the function ({error}): {remedy}"
            raise Fail(problem, ErrorClass.INVALID_INPUT) from error

    def _returned(self, ctx: Context, result: object, started_at: Millis) -> Outcome:
        is_lazy = result is not None and (inspect.isgenerator(result) or inspect.isasyncgen(result))
        if is_lazy and getattr(result, "__name__", "") != "<genexpr>":  # a generator function behind a decorator
            raise Fail(f"{self.name} returned a generator, so nothing was done", ErrorClass.INVALID_INPUT)
        ctx._over = True
        outcome = Outcome(ctx._attempt.run, Ending.STOPPED if ctx._saw_stop else Ending.SUCCEEDED, started_at)
        if ctx._effects:
            outcome.effects = ctx._effects
        if ctx._saw_stop:
            return outcome
        if result is not None:
            try:
                outcome.result = to_json(result, RESULT_NOT_KEPT)
            except InvalidInput as error:  # the work is done, so this is no reason to do it again
                outcome.error = str(error)
        return _with_changes(ctx, outcome)

    def _raised(self, ctx: Context, error: BaseException, started_at: Millis) -> Outcome:
        try:
            return self._outcome_of(ctx, _decisive(error), started_at)
        except Exception as fault:  # a subclass of ours that cannot be read must not leave the run hanging
            return self._outcome_of(ctx, RuntimeError(f"{type(error).__name__} is malformed: {fault!r}"), started_at)

    def _outcome_of(self, ctx: Context, error: BaseException, started_at: Millis) -> Outcome:
        ctx._over = True
        outcome = Outcome(ctx._attempt.run, Ending.FAILED, started_at, effects=ctx._effects or None)
        if isinstance(error, Defer):
            outcome.ending, outcome.delay = Ending.DEFERRED, int(error.delay)
            return _with_changes(ctx, outcome)
        if ctx._saw_stop or (isinstance(error, Cancelled) and ctx._link.stopping):
            outcome.ending = Ending.STOPPED
        elif isinstance(error, Fail):
            outcome.error, outcome.error_class = _one_line(str(error)), error.error_class
            outcome.delay = None if error.after is None else int(error.after)
        else:
            outcome.error = _one_line(next(line for line in traceback.format_exception_only(error) if line[:1] != " "))
            outcome.error_class, outcome.output = self._classify(error), _traceback(error)
        return outcome

    def _classify(self, error: BaseException) -> ErrorClass:
        if isinstance(error, self._permanent):
            return ErrorClass.PERMANENT
        return ErrorClass.TRANSPORT if isinstance(error, ConnectionError | TimeoutError) else ErrorClass.INTERNAL

    def commit(self, sql: HostSql, batch: bytes) -> bytes:
        if self._on_commit is None:
            raise InvalidInput(f"{self.name} has no function to take a batch: declare the job with on_commit=...")
        return msgspec.msgpack.encode(self._on_commit(sql, self._decode_batch(batch)), enc_hook=encode_other)

    @cached_property
    def _decode_batch(self) -> Callable[[bytes], Any]:
        assert self._on_commit is not None
        name = list(inspect.signature(self._on_commit).parameters)[1]
        kind = annotations_of(self._on_commit, [name]).get(name, Any)
        return msgspec.msgpack.Decoder(kind, dec_hook=decode_other).decode


def _decisive(error: BaseException) -> BaseException:
    """A TaskGroup wraps what its tasks raise. A lone error stands for the group, as does the gravest of our own."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    inner = [_decisive(each) for each in error.exceptions]
    if failures := [each for each in inner if isinstance(each, Fail)]:
        return min(failures, key=lambda failure: failure.error_class.retryable)
    return inner[0] if len(inner) == 1 or all(isinstance(each, Defer) for each in inner) else error


def _awaited(coroutine: Coroutine[Any, Any, Any], ctx: Context) -> Any:
    """On a loop of its own, since nothing showed beforehand that there would be anything to await."""
    import asyncio

    async def watched() -> Any:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def look() -> None:
            if task and ctx.stopping:
                task.cancel()
            else:
                loop.call_later(_LOOK_EVERY, look)

        loop.call_later(_LOOK_EVERY, look)
        return await coroutine

    return asyncio.run(watched())


def _with_changes(ctx: Context, outcome: Outcome) -> Outcome:
    try:
        outcome.changes = ctx._changes()
    except InvalidInput as error:
        outcome.ending, outcome.error, outcome.error_class = Ending.FAILED, str(error), ErrorClass.INVALID_INPUT
        outcome.result = outcome.delay = None
    return outcome


def _one_line(text: str) -> str:
    return storable(" ".join(text[:_LONGEST_ERROR].split()))


def _traceback(error: BaseException) -> str:
    """Text only: the exception and the locals that it holds are let go."""
    inside = error.__traceback__ and error.__traceback__.tb_next
    parts = traceback.format_exception(type(error), error, inside, limit=-50)
    return storable("".join(part[: 4 * _LONGEST_ERROR] for part in parts)[-OUTPUT_TAIL // 4 :])


def _note_failed_cleanup(outcome: Outcome, error: BaseException) -> None:
    outcome.output = f"{outcome.output or ''}bide: a cleanup failed\n{_traceback(error)}"[-OUTPUT_TAIL // 4 :]

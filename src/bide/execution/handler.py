"""Calling a job's function for one attempt: its lifespan, middleware, arguments, outcome and cleanups."""

import inspect
import sys
from collections.abc import Callable, Coroutine, Mapping
from contextvars import copy_context
from functools import cached_property
from typing import Any

import msgspec

from bide.execution import batches, outcomes, scripts
from bide.execution.attempt_state import AttemptState
from bide.execution.context import Context, Home
from bide.execution.payloads import Migration, Signature, annotations_of, signature_of
from bide.execution.runners.handlers import Link, Target
from bide.model.errors import ErrorClass, InvalidInput
from bide.model.retry import Fail
from bide.model.states import Ending
from bide.model.units import Duration, DurationLike, Millis
from bide.model.work import MISFIT, Attempt, Cleaning, Outcome
from bide.store.base import HostSql

OnCommit = Callable[[HostSql, Any], object]
RetryDelay = Callable[[Exception, int], DurationLike | None]
"""It is given the exception and how many attempts have been spent. None leaves the delay to the retry policy."""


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
        retry_delay: RetryDelay | None = None,
        portable: bool = True,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"{name} is a generator, so calling it would do nothing: make it a plain function")
        if not isinstance(permanent, tuple) or not all(isinstance(kind, type) for kind in permanent):
            raise InvalidInput(f"permanent takes a tuple of exception types, such as (KeyError,), not {permanent!r}")
        if retry_delay is not None and not callable(retry_delay):
            raise InvalidInput(f"retry_delay takes a function of the error and the attempt, not {retry_delay!r}")
        self.name = name
        self.function = function
        self.portable = portable
        self.signature = Signature(name, function, version, migrate or {})
        self.is_async = inspect.iscoroutinefunction(function)
        self._home = home
        self._on_commit = on_commit
        self._permanent = permanent
        self._retry_delay = retry_delay
        self._declared_in = scripts.module_being_imported()

    def target(self) -> Target:
        target = self._home.locate()
        target.handler = self.name
        target.modules.append(self.function.__module__)
        # A script that merely calls the app's code, as a test runner does, is not the app's to import.
        if self._declared_in and (self._declared_in != "__main__" or scripts.main_uses_bide()):
            target.modules.append(self._declared_in)
        main = sys.modules["__main__"]
        target.main_script = getattr(main, "__file__", None)
        target.main_module = getattr(getattr(main, "__spec__", None), "name", None)
        return target

    def call(self, attempt: Attempt, link: Link) -> Outcome:
        """It has a copy of the context variables, so that none reaches the thread's next run."""
        return copy_context().run(self._call, attempt, link)

    def _call(self, attempt: Attempt, link: Link) -> Outcome:
        hooks = self._home.hooks
        if link.lifespan.entered < len(hooks.lifespans) and (held := self._enter_lifespan(attempt, link)):
            return held
        state, started_at = AttemptState(attempt, link), link.now()
        ctx = Context(state, self._home)
        try:
            if hooks.around_attempt:
                result = hooks.attempt(ctx, link.lifespan.loop, lambda: self._call_function(ctx, state))
            else:
                result = self._call_function(ctx, state)
            outcome = self._returned(state, result, started_at)
        except BaseException as error:
            outcome = self._raised(state, error, started_at)
        if state.cleanups:
            for action in _begin_cleanups(state, outcome):
                try:
                    if inspect.iscoroutine(pending := action()):
                        import asyncio

                        asyncio.run(pending)
                except BaseException as error:
                    outcomes.add_failed_cleanup(outcome, error)
        outcome.finished_at = link.now()
        return outcome

    async def call_async(self, attempt: Attempt, link: Link) -> Outcome:
        import asyncio

        hooks, task = self._home.hooks, asyncio.current_task()
        assert task is not None
        if link.lifespan.entered < len(hooks.lifespans):
            try:
                if held := await asyncio.to_thread(self._enter_lifespan, attempt, link):
                    return held
            except asyncio.CancelledError:
                return Outcome(attempt.run, Ending.RELEASED)
        state, started_at = AttemptState(attempt, link), link.now()
        ctx = Context(state, self._home)
        try:
            if hooks.around_attempt:
                result = await hooks.attempt_async(ctx, lambda: self.function(ctx, **self._arguments(state)))
            else:
                result = await self.function(ctx, **self._arguments(state))
            # A TaskGroup whose child fails cancels the task too, and that is no stop.
            state.saw_stop |= link.stopping and task.cancelling() > 0
            outcome = self._returned(state, result, started_at)
        except BaseException as error:
            state.saw_stop |= (link.stopping or isinstance(error, asyncio.CancelledError)) and task.cancelling() > 0
            outcome = self._raised(state, error, started_at)
        if state.cleanups:
            for action in _begin_cleanups(state, outcome):
                try:
                    if inspect.isawaitable(pending := action()):
                        await pending
                except BaseException as error:
                    outcomes.add_failed_cleanup(outcome, error)
        outcome.finished_at = link.now()
        return outcome

    def _enter_lifespan(self, attempt: Attempt, link: Link) -> Outcome | None:
        """Returns an outcome if the handler is not to be called."""
        try:
            link.lifespan.enter(self._home.hooks.lifespans)
        except BaseException as error:
            return outcomes.of_failed_lifespan(attempt.run, error)
        return Outcome(attempt.run, Ending.RELEASED) if link.stopping else None

    def _call_function(self, ctx: Context, state: AttemptState) -> object:
        result = self.function(ctx, **self._arguments(state))
        if result is not None and inspect.iscoroutine(result):  # It is an async function behind a plain decorator.
            return _awaited(result, state)
        return result

    def _arguments(self, state: AttemptState) -> dict[str, Any]:
        try:
            return self.signature.decode(state.attempt.payload, state.link.brief.version)
        except Exception as error:
            problem = f"{MISFIT} ({error})"
            if state.attempt.step is not None and state.attempt.item is not None:
                raise Fail(f"{problem}: see what its step fans out over", ErrorClass.INVALID_INPUT) from error
            remedy = "it waits for an owner whose code takes them, or for a version with a migration"
            raise outcomes.Misfit(f"{problem}: {remedy}") from error

    def _returned(self, state: AttemptState, result: object, started_at: Millis) -> Outcome:
        is_lazy = result is not None and (inspect.isgenerator(result) or inspect.isasyncgen(result))
        if is_lazy and getattr(result, "__name__", "") != "<genexpr>":  # It is a generator function behind a decorator.
            raise Fail(f"{self.name} returned a generator, so nothing was done", ErrorClass.INVALID_INPUT)
        state.over = True
        return outcomes.of_return(state, result, started_at)

    def _raised(self, state: AttemptState, error: BaseException, started_at: Millis) -> Outcome:
        state.over = True
        try:
            error = outcomes.decisive(error)
            outcome = outcomes.of_error(state, error, started_at, self._permanent)
        except Exception as fault:  # A subclass of ours that cannot be read must not leave the run hanging.
            malformed = RuntimeError(f"{type(error).__name__} is malformed: {fault!r}")
            outcome = outcomes.of_error(state, malformed, started_at, ())
        if outcome.ending is Ending.FAILED:
            with state.link.output_not_kept():  # The outcome has the traceback already.
                self._choose_retry_delay(state, outcome, error)
                outcomes.log_failure(state, outcome, error)
        return outcome

    def _choose_retry_delay(self, state: AttemptState, outcome: Outcome, error: BaseException) -> None:
        if self._retry_delay is None or state.is_last or outcome.delay is not None or not isinstance(error, Exception):
            return
        try:
            delay = Duration.optional(self._retry_delay(error, state.attempt.spent + 1), "the retry delay")
        except BaseException:
            outcomes.log.exception("%s: its retry_delay function failed, so its retry policy decides", self.name)
        else:
            outcome.retry_delay = None if delay is None else int(delay)

    def commit(self, sql: HostSql, batch: bytes) -> bytes:
        if self._on_commit is None:
            raise InvalidInput(f"{self.name} has no function to take a batch: declare the job with on_commit=...")
        return batches.pack(self._on_commit(sql, batches.unpack(batch, self._batch_type)))

    @cached_property
    def _batch_type(self) -> Any:
        assert self._on_commit is not None
        name = list(signature_of(self._on_commit).parameters)[1]
        return annotations_of(self._on_commit, [name]).get(name, Any)


def _begin_cleanups(state: AttemptState, outcome: Outcome) -> list[Callable[[], object]]:
    """Tell the owner of the outcome, which stands if they overrun. Returns them in the order to call them in."""
    link = state.link
    link.tell(Cleaning(link.brief.slot, msgspec.structs.replace(outcome, finished_at=link.now())))
    return list(reversed(state.cleanups))


def _awaited(coroutine: Coroutine[Any, Any, Any], state: AttemptState) -> Any:
    """On a loop of its own, since nothing showed beforehand that there would be anything to await."""
    import asyncio

    async def until_stopped() -> Any:
        with state.link.cancelling_on_stop() as task:
            try:
                return await coroutine
            finally:
                state.saw_stop |= state.link.stopping and task.cancelling() > 0

    return asyncio.run(until_stopped())

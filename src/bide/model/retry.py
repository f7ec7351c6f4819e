"""Retry policies, and the exceptions with which a handler steers its run."""

from bide.model.errors import ErrorClass, InvalidInput
from bide.model.units import Duration, DurationLike, Millis, one_of, whole_number
from bide.model.value import Value

MOST_ATTEMPTS = 10_000


class RetryPolicy(Value):
    """`attempts` counts the first one too."""

    jitter = False

    def __init__(self, attempts: int) -> None:
        self.attempts = whole_number(attempts, "attempts", most=MOST_ATTEMPTS)

    def delay_after(self, spent: int) -> Millis:
        raise NotImplementedError

    def longest_delay(self) -> Millis:
        return self.delay_after(MOST_ATTEMPTS)

    def describe(self) -> str:
        raise NotImplementedError


class Fixed(RetryPolicy):
    """Waits the same time before each retry."""

    def __init__(self, delay: DurationLike = "10s", *, attempts: int = 3) -> None:
        self.delay = Duration.parse(delay, "the retry delay")
        super().__init__(attempts)

    def delay_after(self, spent: int) -> Millis:
        return self.delay

    def describe(self) -> str:
        return f"{self.attempts} attempts, {self.delay} apart"


class Exponential(RetryPolicy):
    """Doubles the wait after each failure, up to `max_delay`. Jitter varies each wait by up to a fifth."""

    def __init__(
        self, base: DurationLike = "5s", max_delay: DurationLike = "1h", *, attempts: int = 10, jitter: bool = True
    ) -> None:
        self.base = Duration.parse(base, "base", least=1)
        self.max_delay = Duration.parse(max_delay, "max_delay", least=self.base)
        self.jitter = jitter
        super().__init__(attempts)

    def delay_after(self, spent: int) -> Millis:
        return min(self.max_delay, self.base << min(spent - 1, 64))

    def describe(self) -> str:
        return f"{self.attempts} attempts, from {self.base} to {self.max_delay} apart"


class Delays(RetryPolicy):
    """Retries once after each of the listed waits."""

    def __init__(self, delays: list[DurationLike] | tuple[DurationLike, ...]) -> None:
        if not isinstance(delays, list | tuple) or not delays:
            raise InvalidInput(f"Delays takes a list such as ['5s', '15s', '30s'], not {delays!r}")
        self.delays = tuple(Duration.parse(delay, "the retry delay") for delay in delays)
        super().__init__(len(self.delays) + 1)

    def arguments(self) -> dict[str, object]:
        return {"delays": self.delays}

    def delay_after(self, spent: int) -> Millis:
        return self.delays[spent - 1]

    def longest_delay(self) -> Millis:
        return max(self.delays)

    def describe(self) -> str:
        return f"{self.attempts} attempts, after {', '.join(map(str, self.delays))}"


def parse_retry(attempts: int | None, backoff: str | None) -> RetryPolicy | None:
    """`backoff` is one wait, or the first and the longest, as in "10s..1h"."""
    if attempts is None and backoff is not None:
        raise InvalidInput("backoff has no meaning without attempts")
    if attempts is None:
        return None
    first, dots, longest = (backoff or "10s..1h").partition("..")
    return Exponential(first, longest, attempts=attempts) if dots else Fixed(first, attempts=attempts)


class Fail(Exception):
    """Fail this attempt with a class. The default class, "permanent", is never retried."""

    error_class = ErrorClass.PERMANENT  # A subclass that has its own __init__ gets this class too.
    after: Duration | None = None

    def __init__(self, message: str, error_class: str = ErrorClass.PERMANENT) -> None:
        super().__init__(message)
        self.error_class = ErrorClass(one_of(error_class, "error_class", list(ErrorClass)))


class Retry(Fail):
    """Fail this attempt and, if the job has attempts left, retry no sooner than `after`."""

    def __init__(self, message: str = "the handler asked for a retry", *, after: DurationLike | None = None) -> None:
        super().__init__(message, ErrorClass.TRANSPORT if after is None else ErrorClass.RATE_LIMIT)
        self.after = Duration.optional(after, "after")


class Defer(Exception):
    """Keep the checkpoint and run again after `delay`. It spends no attempt."""

    def __init__(self, delay: DurationLike) -> None:
        super().__init__(delay)
        self.delay = Duration.parse(delay, "the delay")


class Continue(Defer):
    """Keep the checkpoint, let other jobs have a turn, and stay due. It spends no attempt."""

    def __init__(self) -> None:
        super().__init__(Duration(0))

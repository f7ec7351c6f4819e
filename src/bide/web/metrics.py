"""Prometheus metrics. A label is only ever one of a few fixed words, never the name of a job or an extension."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

import bide
from bide import Ending, State

_KINDS = ("host", "extension")
_OPEN = (State.WAITING, State.READY, State.RETRY_SCHEDULED, State.RUNNING, State.FAILED, State.UNKNOWN)
_FLAGS = ("paused", "quarantined", "overdue", "held", "needs_review")


class Metrics(Collector):
    """Reads the store at each scrape, so any process gives the figures of all of its owners."""

    def __init__(self, app: bide.App) -> None:
        self._app = app

    def describe(self) -> list[Metric]:
        """Without this, registering would open the store."""
        return []

    def collect(self) -> Iterator[Metric]:
        status, totals = self._app.status(), self._app.counters()
        lag = (self._app.time() - totals.due_since).total_seconds() if totals.due_since else 0
        yield GaugeMetricFamily("bide_owners", "Owners that are running.", len(status.owners))
        yield GaugeMetricFamily("bide_paused", "Whether all jobs are paused.", status.paused)
        yield GaugeMetricFamily("bide_queue_wait_seconds", "The longest wait at the head of a queue.", max(lag, 0))
        yield from _of_jobs(status.jobs)
        yield _attempts(totals)
        for name, meaning, value in (
            ("retries", "Retries that were scheduled.", totals.retries),
            ("wakeups", "Steps in which a trigger or a delayed run fell due.", totals.wakeups),
            ("extension_cpu_seconds", "CPU time of all extensions.", totals.extension_cpu / 1000),
            ("extension_network_bytes", "Traffic of all extensions.", totals.extension_network),
        ):
            yield CounterMetricFamily(f"bide_{name}", meaning, value)


def _of_jobs(jobs: list[bide.JobInfo]) -> Iterator[Metric]:
    defined = GaugeMetricFamily("bide_jobs", "Jobs that are defined.", labels=["kind"])
    flagged = GaugeMetricFamily("bide_jobs_flagged", "Jobs that are held back.", labels=["kind", "flag"])
    runs = GaugeMetricFamily("bide_runs", "Runs that are active or await a person.", labels=["kind", "state"])
    for kind in _KINDS:
        alike = [job for job in jobs if bool(job.spec.extension) == (kind == "extension")]
        counts = sum((Counter(job.counts) for job in alike), Counter[State]())
        defined.add_metric([kind], len(alike))
        for flag in _FLAGS:
            flagged.add_metric([kind, flag], sum(bool(getattr(job, flag)) for job in alike))
        for state in _OPEN:
            runs.add_metric([kind, state], counts[state])
    yield from (defined, flagged, runs)


def _attempts(totals: bide.Counters) -> Metric:
    family = CounterMetricFamily("bide_attempts", "Attempts that have ended.", labels=["kind", "ending", "error_class"])
    # A series that is born at 1 shows no increase, and so an alert would miss the first failure.
    usual = [(Ending.SUCCEEDED, None), *((Ending.FAILED, error_class) for error_class in bide.ErrorClass)]
    zeros = {(kind, ending, error_class): 0 for kind in _KINDS for ending, error_class in usual}
    for (kind, ending, error_class), count in (zeros | totals.attempts).items():
        family.add_metric([kind, ending, error_class or ""], count)
    return family

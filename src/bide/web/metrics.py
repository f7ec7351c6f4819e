"""Prometheus metrics. Labels name the host's jobs and queues, up to a bound, and never anything of an extension's."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

import bide
from bide import Ending, State

_KINDS = ("host", "extension")
_OPEN = (State.WAITING, State.READY, State.RETRY_SCHEDULED, State.RUNNING, State.FAILED, State.UNKNOWN)
_OTHER, _MOST_GAUGES = "(other)", 300
_MOST_JUDGED = 200


class Metrics(Collector):
    """Reads the store at each scrape, so any process gives the figures of all of its owners."""

    def __init__(self, app: bide.App) -> None:
        self._app = app

    def describe(self) -> list[Metric]:
        """Without this, registering would open the store."""
        return []

    def collect(self) -> Iterator[Metric]:
        jobs, totals = self._app.job_counts(), self._app.counters()
        status = self._app.status(only=self._worth_judging(jobs), count_to=1)
        lag = (self._app.time() - totals.due_since).total_seconds() if totals.due_since else 0
        yield GaugeMetricFamily("bide_owners", "Owners that are running.", len(status.owners))
        yield GaugeMetricFamily("bide_paused", "Whether all jobs are paused.", status.paused)
        yield GaugeMetricFamily("bide_queue_wait_seconds", "The longest wait at the head of a queue.", max(lag, 0))
        yield from _of_jobs(jobs, status.jobs)
        yield _attempts(totals)
        by_job = self._app.job_totals()
        yield from _of_totals(by_job)
        yield _runs_by_job(jobs, by_job)
        yield from _of_queues(self._app.queues(), self._app.time())
        for name, meaning, value in (
            ("retries", "Retries that were scheduled.", totals.retries),
            ("wakeups", "Steps in which a trigger or a delayed run fell due.", totals.wakeups),
            ("extension_cpu_seconds", "CPU time of all extensions.", totals.extension_cpu / 1000),
            ("extension_network_bytes", "Traffic of all extensions.", totals.extension_network),
        ):
            yield CounterMetricFamily(f"bide_{name}", meaning, value)

    def _worth_judging(self, jobs: list[bide.JobCounts]) -> list[str]:
        """To say whether a job is held or overdue takes several queries. Those with due runs come first."""
        due = [job.name for job in jobs if State.READY in job.counts]
        return list(dict.fromkeys([*due, *(job.name for job in jobs)]))[:_MOST_JUDGED]


def _of_jobs(jobs: list[bide.JobCounts], judged: list[bide.JobInfo]) -> Iterator[Metric]:
    defined = GaugeMetricFamily("bide_jobs", "Jobs that are defined.", labels=["kind"])
    flagged = GaugeMetricFamily("bide_jobs_flagged", "Jobs that are held back.", labels=["kind", "flag"])
    runs = GaugeMetricFamily("bide_runs", "Runs that are active or await a person.", labels=["kind", "state"])
    for kind in _KINDS:
        alike = [job for job in jobs if bool(job.extension) == (kind == "extension")]
        defined.add_metric([kind], len(alike))
        for flag in ("paused", "quarantined", "needs_review"):
            flagged.add_metric([kind, flag], sum(getattr(job, flag) for job in alike))
        for flag in ("overdue", "held"):
            flagged.add_metric([kind, flag], sum(bool(getattr(job, flag)) for job in judged if job.spec.author == kind))
        for state in _OPEN:
            runs.add_metric([kind, state], sum(job.counts.get(state, 0) for job in alike))
    yield from (defined, flagged, runs)


def _attempts(totals: bide.Counters) -> Metric:
    family = CounterMetricFamily("bide_attempts", "Attempts that have ended.", labels=["kind", "ending", "error_class"])
    # A series that is born at 1 shows no increase, and so an alert would miss the first failure.
    usual = [(Ending.SUCCEEDED, None), *((Ending.FAILED, error_class) for error_class in bide.ErrorClass)]
    zeros = {(kind, ending, error_class): 0 for kind in _KINDS for ending, error_class in usual}
    for (kind, ending, error_class), count in (zeros | totals.attempts).items():
        family.add_metric([kind, ending, error_class or ""], count)
    return family


def _of_totals(totals: list[bide.JobTotals]) -> Iterator[Metric]:
    labels = ["job", "queue"]
    attempts = CounterMetricFamily(
        "bide_job_attempts", "The host's attempts that have ended.", labels=[*labels, "ending"]
    )
    waits = HistogramMetricFamily("bide_attempt_wait_seconds", "From falling due to starting.", labels=labels)
    durations = HistogramMetricFamily("bide_attempt_duration_seconds", "From starting to ending.", labels=labels)
    for each in totals:
        for ending, count in ({Ending.SUCCEEDED: 0, Ending.FAILED: 0} | each.attempts).items():
            attempts.add_metric([each.job, each.queue, ending], count)
        for family, histogram in ((waits, each.waits), (durations, each.durations)):
            buckets = [(floatToGoString(bound), count) for bound, count in histogram.at_most.items()]  # type: ignore[no-untyped-call]
            family.add_metric([each.job, each.queue], buckets, histogram.seconds)
    yield from (attempts, waits, durations)


def _runs_by_job(jobs: list[bide.JobCounts], totals: list[bide.JobTotals]) -> Metric:
    """The jobs that have counters of their own come first, and then the oldest."""
    counted, sums = {each.job for each in totals}, Counter[tuple[str, str, str]]()
    hosts = [job for job in jobs if not job.extension]
    for rank, job in enumerate(sorted(hosts, key=lambda job: job.name not in counted)):
        label = (job.name, job.queue) if rank < _MOST_GAUGES else (_OTHER, _OTHER)
        sums.update({(*label, state.value): job.counts.get(state, 0) for state in _OPEN})
    family = GaugeMetricFamily(
        "bide_job_runs", "The host's runs that are active or await a person.", labels=["job", "queue", "state"]
    )
    for labels, count in sums.items():
        family.add_metric(labels, count)
    return family


def _of_queues(queues: list[bide.QueueInfo], now: datetime) -> Iterator[Metric]:
    depths, waits = Counter[str](), dict[str, float]()
    for rank, queue in enumerate(queues):
        name = queue.name if rank < _MOST_GAUGES else _OTHER
        depths[name] += queue.depth
        waits[name] = max(waits.get(name, 0), (now - (queue.waiting_since or now)).total_seconds())
    for name, meaning, values in (
        ("bide_queue_depth", "Runs that are due.", depths),
        ("bide_queue_oldest_wait_seconds", "The longest wait among the runs that are due.", waits),
    ):
        family = GaugeMetricFamily(name, meaning, labels=["queue"])
        for queue_name, value in values.items():
            family.add_metric([queue_name], value)
        yield family

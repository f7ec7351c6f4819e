"""Anonymous mode, as a policy: a job's traffic takes the anonymous route, or the job waits."""

from collections.abc import Iterator

from bide.engine.policy import Policy
from bide.engine.slots import Slots
from bide.engine.work import Work
from bide.model.conditions import AnonymousPath
from bide.model.records import JobRecord, Lane, Reason
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.states import Ending
from bide.model.units import Millis
from bide.rules import authority
from bide.rules.conditions import Requirement
from bide.rules.facts import Facts
from bide.store.base import Connection

_ROUTE = Requirement(AnonymousPath(), AnonymousPath.word)


class PrivacyPolicy(Policy):
    def __init__(self) -> None:
        self._was_anonymous = False

    def requirements(self, spec: JobSpec, settings: Settings) -> tuple[Requirement, ...]:
        may_need_it = spec.extension or spec.routed or spec.when
        return (_ROUTE,) if may_need_it and authority.needs_route(spec, settings) else ()

    def holds(self, db: Connection, job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
        if facts.settings.anonymous and authority.goes_direct(job.spec, facts.settings):
            message = "anonymous mode is on, and this job would use the network directly: declare it routed=True"
            yield Reason("privacy_route", message, "leaving anonymous mode", override="bide privacy standard")

    def on_step(self, work: Work, slots: Slots, awake: Millis) -> None:
        settings = work.catalog.settings
        turned_on, self._was_anonymous = settings.anonymous and not self._was_anonymous, settings.anonymous
        for slot in slots if settings.anonymous else ():
            spec = work.job(slot.job.id).spec
            if (turned_on and authority.needs_route(spec, settings)) or authority.goes_direct(spec, settings):
                slot.stop(Ending.STOPPED, "anonymous mode was turned on", awake)

"""What an app's engine is given: its host, its runner, its view of the system, and the policies of its features."""

from collections.abc import Mapping

from bide.engine.ports import Files, Sensors, Surroundings
from bide.model.spec import JobSpec
from bide.model.work import Runner
from bide.runtime.client import Runtime
from bide.runtime.log_retention import LogRetention
from bide.runtime.policies import new_policies
from bide.store.base import Connection, HostSql


class AppHost:
    """The app, as its engine sees it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._registry = runtime, runtime.registry

    @property
    def declared(self) -> Mapping[str, JobSpec]:
        return self._registry.declared

    def require_own(self, db: Connection) -> None:
        self._runtime.require_own(db)

    def versions(self) -> dict[str, list[int]]:
        return self._registry.versions()

    def on_commit(self, handler: str, sql: HostSql, batch: bytes) -> bytes:
        return self._registry.on_commit(handler, sql, batch)


def surroundings(runtime: Runtime, runner: Runner, sensors: Sensors, files: Files, presence: str) -> Surroundings:
    """A real owner and the simulator differ only in these arguments."""
    return Surroundings(
        host=AppHost(runtime),
        clock=runtime.clock,
        random=runtime.random,
        runner=runner,
        sensors=sensors,
        files=files,
        device=runtime.device,
        presence=presence,
        policies=new_policies(runtime.witness, LogRetention(runtime)),
    )

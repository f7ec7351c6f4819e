"""What the public API returns when asked about an app's registration with the operating system."""

from datetime import datetime
from typing import Literal

import msgspec

Form = Literal["resident", "on-demand"]
FORMS: tuple[Form, Form] = ("resident", "on-demand")
Actual = Literal["absent", "active", "disabled", "outdated", "foreign", "unknown"]
Standing = Literal["off", "on", "needs repair", "leftover"]


class ServiceForm(msgspec.Struct, frozen=True):
    """One form of the service: what is `desired`, what the system `actual`ly has, and the `state` that they make."""

    form: Form
    name: str
    desired: bool
    actual: Actual
    state: Standing
    problem: str | None
    precision: str
    next_start: datetime | None  # The system has been asked to start the on-demand form at this time.
    log: str | None


class ServiceStatus(msgspec.Struct, frozen=True):
    system: str
    resident: ServiceForm
    on_demand: ServiceForm
    time_limit: str | None  # It is how long one headless run may take.
    needs_resident: list[str]  # The on-demand form will not start these jobs.

    @property
    def forms(self) -> tuple[ServiceForm, ServiceForm]:
        return self.resident, self.on_demand

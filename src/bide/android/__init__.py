"""Running an app's jobs through Android's JobScheduler, in an app that is built with Chaquopy or BeeWare."""

from bide.android.adapter import Android, AndroidStatus, Notice, Scheduler
from bide.android.requests import JobRequest
from bide.api.app import App

__all__ = ["Android", "AndroidStatus", "JobRequest", "Notice", "Scheduler", "attach"]


def attach(app: App, *, service: str = "bidejobs.BideJobService", first_id: int = 0xB1DE00) -> Android:
    """Call it once in each process. Bide uses the 100 job ids from `first_id`, with the JobService of that class."""
    from bide.android.device import DeviceSensor, SystemScheduler, application

    context = application()
    app.internals.runtime.system_sensors = [DeviceSensor(context)]
    return Android(app, SystemScheduler(context, service), first_id)

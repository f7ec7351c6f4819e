"""The one handler that every app has: it shows an alert on the desktop."""

from bide.execution.context import Context
from bide.model.retry import Fail

HANDLER = "bide.notify"
JOB = "desktop-alerts"


def notify(ctx: Context) -> None:
    from bide.system import notifications

    alert = ctx.alert
    try:
        notifications.notify(f"{alert.job}: {alert.kind}", alert.text)
    except OSError as error:
        raise Fail(str(error), "transport") from error

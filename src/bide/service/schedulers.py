"""Registration with each operating system's own scheduler."""

import sys

from bide.system.registration import Launch, Registration


def registration(launch: Launch) -> Registration:
    if sys.platform == "win32":
        from bide.service.login import LoginValue
        from bide.service.task_scheduler import ScheduledTask

        return LoginValue(launch) if launch.form == "resident" else ScheduledTask(launch)
    elif sys.platform == "darwin":  # noqa: RET505 - mypy reads only this form as a platform test
        from bide.service.launchd import LaunchAgent

        return LaunchAgent(launch)
    else:
        from bide.service.systemd import UserUnits

        return UserUnits(launch)

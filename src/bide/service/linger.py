"""Having systemd keep a user's services running from boot, whether or not that user is logged in."""

import getpass
import os

from bide.system.registration import call

_LINGERING_USERS = "/var/lib/systemd/linger"


def is_enabled() -> bool:
    return os.path.exists(os.path.join(_LINGERING_USERS, getpass.getuser()))


def enable() -> None:
    """Raises ServiceError if the system does not let users do this for themselves."""
    call("loginctl", "enable-linger", "--no-ask-password")

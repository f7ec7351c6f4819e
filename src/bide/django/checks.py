"""The system checks."""

from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as CheckWarning

from bide.django.project import database, task_backends


def check_settings(**_: object) -> list[CheckMessage]:
    if database.bad_setting:
        return [Error(database.bad_setting, id="bide.E001")]
    if problem := database.problem():
        return [Error(problem, id="bide.E002")]
    if problems := [backend.problem for backend in task_backends() if backend.problem]:
        return [Error(problem, id="bide.E003") for problem in problems]
    connection = database.connection()
    mode = str(connection.settings_dict["OPTIONS"].get("transaction_mode")).upper()
    if connection.vendor == "sqlite" and mode not in ("IMMEDIATE", "EXCLUSIVE"):
        message = f"DATABASES[{database.alias!r}] defers its transactions, which can fail as locked while jobs run"
        return [CheckWarning(message, hint="Set its OPTIONS['transaction_mode'] to 'IMMEDIATE'.", id="bide.W001")]
    return []

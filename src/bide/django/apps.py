"""What happens when Django starts, and when it migrates."""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.db import connections
from django.db.models.signals import pre_migrate
from django.utils.module_loading import autodiscover_modules

_BACKEND = ("bide.django.Backend", "bide.django.backend.Backend")


class BideConfig(AppConfig):
    name = "bide.django"
    label = "bide"
    verbose_name = "Bide"

    def ready(self) -> None:
        from bide.django.checks import check_settings
        from bide.django.project import database

        checks.register(check_settings, "bide")
        pre_migrate.connect(_migrate, sender=self)  # It comes first, so that the project's migrations can enqueue.
        if database.problem() is None and database.connection().vendor == "sqlite":
            # The owner writes to this file too. A transaction that read first and then wrote would fail as "locked".
            connections.settings[database.alias]["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")
        autodiscover_modules("jobs")
        for alias, backend in getattr(settings, "TASKS", {}).items():
            if backend.get("BACKEND") in _BACKEND:
                from bide.django.tasks_api import task_backends

                task_backends[alias]  # Making a backend declares its job.


def _migrate(using: str, verbosity: int = 1, **given: Any) -> None:
    from bide.django.project import app, database

    if using == database.alias:
        app.migrate()
        app.close()  # A test runner may copy the database next.
        if verbosity >= 1 and (stdout := given.get("stdout")):
            stdout.write("  Bide's tables are up to date.\n")

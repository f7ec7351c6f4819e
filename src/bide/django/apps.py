"""What happens when Django starts, and when it migrates."""

import logging
from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections
from django.db.models.signals import pre_migrate
from django.utils.module_loading import autodiscover_modules


class BideConfig(AppConfig):
    name = "bide.django"
    label = "bide"
    verbose_name = "Bide"

    def ready(self) -> None:
        from bide.django.checks import check_settings
        from bide.django.project import database, task_backends

        # By default, LOGGING disables the loggers that exist already, as this does if the settings import Bide.
        logging.getLogger("bide").disabled = False
        checks.register(check_settings, "bide")
        pre_migrate.connect(_migrate, sender=self)  # It comes first, so that the project's migrations can enqueue.
        if database.problem() is None and database.connection().vendor == "sqlite":
            # The owner writes to this file too. A transaction that read first and then wrote would fail as "locked".
            connections.settings[database.alias]["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")
        autodiscover_modules("jobs")
        task_backends()  # Making a backend declares its job.


def _migrate(using: str, verbosity: int = 1, **given: Any) -> None:
    from bide.django.project import app, database

    if using == database.alias:
        app.migrate()
        app.close()  # A test runner may copy the database next.
        if verbosity >= 1 and (stdout := given.get("stdout")):
            stdout.write("  Bide's tables are up to date.\n")

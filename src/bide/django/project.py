"""The project's one app, made from the setting BIDE."""

import inspect
from difflib import get_close_matches
from typing import Any

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS
from django.utils.module_loading import import_string

import bide
from bide.django.connections import FreshConnections
from bide.django.database import DjangoDatabase

IMPORT_PATH = "bide.django.standalone:app"
_NAME = "django"
_SETTINGS = {"DATABASE", *map(str.upper, inspect.signature(bide.App).parameters)} - {"STORE", "DATA_DIR"}


def _configured(given: Any) -> tuple[bide.App, DjangoDatabase]:
    if not isinstance(given, dict):
        raise bide.InvalidInput(f"it must be a dict, such as {{'CONCURRENCY': 8}}, not {given!r}")
    for key in given.keys() - _SETTINGS:
        close = get_close_matches(str(key).upper(), _SETTINGS, 1)
        advice = f"did you mean {close[0]!r}?" if close else f"its keys are {', '.join(sorted(_SETTINGS))}"
        raise bide.InvalidInput(f"it has no key {key!r}: {advice}")
    options = {key.lower(): value for key, value in given.items()}
    database = DjangoDatabase(options.pop("database", DEFAULT_DB_ALIAS))
    return bide.App(options.pop("name", _NAME), store=database, **options), database


def task_backends() -> list[Any]:
    """The backends in the setting TASKS that are Bide's, or subclasses of it."""
    aliases = [alias for alias, given in getattr(settings, "TASKS", {}).items() if _is_ours(given.get("BACKEND", ""))]
    if not aliases:
        return []
    from bide.django import tasks_api

    return [tasks_api.task_backends[alias] for alias in aliases]


def _is_ours(backend: str) -> bool:
    try:
        kind = import_string(backend)
    except ImportError:  # Django reports that itself.
        return False
    return any(base.__module__ == "bide.django.backend" for base in getattr(kind, "__mro__", ()))


try:
    app, database = _configured(getattr(settings, "BIDE", {}))
except (bide.InvalidInput, TypeError) as error:
    # The project still loads, so that the system checks can report this. The app refuses any use until it is mended.
    database = DjangoDatabase(DEFAULT_DB_ALIAS, bad_setting=f"the setting BIDE is wrong: {error}")
    app = bide.App(_NAME, store=database)
app.configure(import_path=IMPORT_PATH)
app.around_attempt(FreshConnections)

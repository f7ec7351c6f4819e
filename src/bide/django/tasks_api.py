"""Django's Tasks API: that of the django-tasks backport if the project uses it, and otherwise Django's own."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

_PACKAGE = (
    "django.tasks" if find_spec("django.tasks") and "django_tasks" not in settings.INSTALLED_APPS else "django_tasks"
)
if find_spec(_PACKAGE) is None:
    raise ImproperlyConfigured("bide.django.Backend needs Django 6.0 or later, or the django-tasks package")

task_backends: Any = import_module(_PACKAGE).task_backends
base: Any = import_module(f"{_PACKAGE}.base")
signals: Any = import_module(f"{_PACKAGE}.signals")
exceptions: Any = import_module(f"{_PACKAGE}.exceptions")
BaseTaskBackend: Any = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
normalize_json: Any = import_module(
    "django_tasks.utils" if _PACKAGE == "django_tasks" else "django.utils.json"
).normalize_json

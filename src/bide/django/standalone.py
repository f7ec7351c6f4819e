"""The app for a process that manage.py did not start, such as a worker. Importing this sets Django up."""

import django
from django.apps import apps

if not apps.ready:
    django.setup()

from bide.django.project import app

__all__ = ["app"]

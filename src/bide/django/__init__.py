"""Bide in a Django project. Add "bide.django" to INSTALLED_APPS, and declare jobs on `app` in each app's jobs.py."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bide.django.backend import Backend
    from bide.django.project import app

__all__ = ["Backend", "app"]


def __getattr__(name: str) -> object:
    """These need Django's settings, which importing the package must not."""
    if name == "app":
        from bide.django.project import app

        return app
    if name == "Backend":
        from bide.django.backend import Backend

        return Backend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

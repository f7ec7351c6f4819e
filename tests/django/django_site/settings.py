import json
import os

import bide

SECRET_KEY = "test"
ROOT_URLCONF = "urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "bide.django",
    "things",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
TASKS = {"default": {"BACKEND": "bide.django.Backend", "QUEUES": ["default", "mail"]}}
TASKS["retrying"] = {
    "BACKEND": "things.backends.OwnBackend",
    "OPTIONS": {"retry": bide.Fixed("1m"), "permanent": (KeyError,)},
}
globals().update(json.loads(os.environ["SITE_SETTINGS"]))

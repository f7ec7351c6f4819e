"""The dashboard in a Django project's own server, used from a browser while a real owner runs."""

import json
import os
import socket
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.postgres import PASSWORD
from support.project import eventually
from web.tasks import find_and_retry

TESTS = Path(__file__).parents[1]
SERVE = """
import sys, django
django.setup()
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from bide.django import app
from web.tasks import fail_invoices

call_command("migrate", verbosity=0)
client = Client()
client.force_login(User.objects.create(username="ada", is_staff=True))
fail_invoices(app)
with open(sys.argv[2], "w") as file:
    file.write(client.cookies["sessionid"].value)
with app.running():
    call_command("runserver", sys.argv[1], "--noreload")
"""


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_finding_an_invoice_and_retrying_those_like_it(kind, request, project, browser):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(project.folder / "site.db")}
    if kind == "postgres":
        server = request.getfixturevalue("postgres")
        address = {"HOST": "127.0.0.1", "PORT": server.port, "USER": "bide", "PASSWORD": PASSWORD}
        database = {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": server.new_database().rpartition("/")[2],
            **address,
        }
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {
        "SITE_SETTINGS": json.dumps({"DATABASES": {"default": database}, "ALLOWED_HOSTS": ["127.0.0.1"]}),
        "DJANGO_SETTINGS_MODULE": "settings",
        "PYTHONPATH": os.pathsep.join([str(TESTS / "django" / "django_site"), str(TESTS)]),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    site = project.start("-c", SERVE, f"127.0.0.1:{port}", "session", env=os.environ | variables)

    def is_serving():
        assert site.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    eventually(is_serving, 90)
    with browser.new_context() as context:
        page = context.new_page()
        page.root = f"http://127.0.0.1:{port}/jobs/"
        context.add_cookies([{"name": "sessionid", "value": project.notes("session")[0], "url": page.root}])
        page.goto(page.root)
        find_and_retry(page)
        expect(page.locator("#live")).to_have_text("Live")

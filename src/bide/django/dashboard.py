"""The dashboard as a Django view, which serves under WSGI and ASGI alike."""

from collections.abc import MutableMapping
from functools import cache
from typing import Any

from asgiref.sync import async_to_sync
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, reverse
from django.views.decorators.csrf import csrf_exempt

from bide.django.project import app, database
from bide.web import Dashboard

Message = MutableMapping[str, Any]
# A stream would hold a WSGI worker for as long as a page is open, so the page is told to ask again.
_POLL = "retry: 3000\ndata: polling\n\n"


@cache
def _pages() -> Dashboard:
    return Dashboard(app, allow=lambda request: True, hint=lambda command: f"python manage.py {command}")


@csrf_exempt  # The dashboard itself refuses requests from other sites.
@transaction.non_atomic_requests(using=database.alias)
def dashboard(request: HttpRequest, path: str = "") -> HttpResponse:
    if not (request.user.is_active and getattr(request.user, "is_staff", False)):
        return _refusal(request)
    if path == "changes":
        return HttpResponse(_POLL, content_type="text/event-stream", headers={"Cache-Control": "no-store"})
    return async_to_sync(_answer)(_scope(request, path), request.body)


def _refusal(request: HttpRequest) -> HttpResponse:
    from django.contrib.auth.views import redirect_to_login

    if request.user.is_authenticated:
        raise PermissionDenied("Only staff may see the jobs.")
    try:
        login = reverse("admin:login")
    except NoReverseMatch:
        login = None  # Then it is the setting LOGIN_URL.
    return redirect_to_login(request.get_full_path(), login)


def _scope(request: HttpRequest, path: str) -> Message:
    headers = {name.lower(): value for name, value in request.headers.items()} | {"host": request.get_host()}
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(path).removesuffix("/"),
        "query_string": request.GET.urlencode().encode(),
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()],
    }


async def _answer(scope: Message, body: bytes) -> HttpResponse:
    response = HttpResponse()

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            response.status_code = message["status"]
            for name, value in message["headers"]:
                response[name.decode("latin-1")] = value.decode("latin-1")
        else:
            response.write(message.get("body", b""))

    await _pages()(scope, receive, send)
    return response

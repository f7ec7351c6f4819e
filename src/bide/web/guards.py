"""Keeping out other sites, and other users of this machine."""

import secrets
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_COOKIE = "bide"


def is_foreign(request: Request) -> bool:
    """Whether a page of another origin made the request. Such a page may only link here."""
    headers = request.headers
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site == "same-origin":  # This is the browser's own word, which holds behind a proxy that rewrites Host.
        return False
    if origin is not None:
        return origin.partition("://")[2] != headers.get("host")
    followed_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    return site not in (None, "none") and not followed_link


class TokenGate:
    """Lets in whoever has the token, at a loopback name.

    A browser sends a host's cookies to all of its ports, and so to other users' servers. The cookie is therefore
    confined to a path that they cannot guess, and a browser sees the dashboard under that path.
    """

    def __init__(self, inner: ASGIApp, token: str) -> None:
        self._inner, self._token, self._prefix = inner, token.encode(), f"/{secrets.token_hex(8)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if f"{scope['path']}/".startswith(f"{self._prefix}/"):
            scope = {**scope, "root_path": self._prefix}
        answer = self._answer(Request(scope))
        if answer is not None:
            answer.headers.update(HEADERS)
        await (answer or self._inner)(scope, receive, send)

    def _answer(self, request: Request) -> Response | None:
        # Any port, for the sake of tunnels. It is the name that gives away a site that has pointed its own at us.
        if request.headers.get("host", "").lower().partition(":")[0] not in ("127.0.0.1", "localhost"):
            return PlainTextResponse("This dashboard answers only at 127.0.0.1 and localhost.", 403)
        if request.method == "GET" and self._is_token(request.query_params.get("token", "")):
            path = request.scope["path"].removeprefix(self._prefix)
            welcome = RedirectResponse(self._prefix + quote(path or "/"), 303)
            welcome.set_cookie(_COOKIE, self._token.decode(), path=self._prefix, httponly=True, samesite="lax")
            return welcome
        bearer = request.headers.get("authorization", "").partition(" ")[2]
        if self._is_token(bearer) or self._is_token(request.cookies.get(_COOKIE, "")):
            return None
        message = "This dashboard needs its token. Open the address that `bide ui` printed: each start has a new one."
        return PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.strip().encode(), self._token)

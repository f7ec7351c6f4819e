"""A ready job that delivers webhooks, signed as the Standard Webhooks specification says."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from bide.execution.context import Context
from bide.model.errors import Denied, ErrorClass, InvalidInput, RouteDown
from bide.model.retry import Defer, Exponential, Fail, Retry
from bide.model.spec import JobOptions
from bide.model.units import MINUTE, Duration
from bide.rules.outcomes import LONGEST_RETRY_AFTER
from bide.store.base import as_json

# These retries span three and a half days, so that they outlast a receiver's bad weekend.
SETTINGS = JobOptions(idempotent=True, routed=True, timeout="1m", retry=Exponential("5s", "12h", attempts=20))
Secret = str | Sequence[str] | Callable[[str], str | Sequence[str]]
_GONE = 410
_OVERLOADED = (429, 502, 504)
_REST_FOR_OVERLOADED = Duration(MINUTE)


def sender(
    secret: Secret, on_gone: Callable[[str], object] | None, local_addresses: bool
) -> Callable[[Context, str, Any], int]:
    def deliver(ctx: Context, url: str, body: Any) -> int:
        text, now = as_json(body), datetime.now(UTC)
        timestamp = str(int(now.timestamp()))
        headers = {
            "content-type": "application/json",
            "webhook-id": ctx.key,
            "webhook-timestamp": timestamp,
            "webhook-signature": _signatures(
                secret(url) if callable(secret) else secret, f"{ctx.key}.{timestamp}.{text}"
            ),
        }
        try:
            response = ctx.http.post(
                url, headers=headers, content=text, follow_redirects=False, public_only=not local_addresses
            )
        except RouteDown:
            raise Defer("5s") from None
        except Denied as denial:
            remedy = "give the webhook local_addresses=True if you choose its receivers yourself"
            raise Fail(f"{denial}: {remedy}", ErrorClass.PERMISSION_DENIED) from None
        except InvalidInput as error:
            raise Fail(str(error), ErrorClass.INVALID_INPUT) from None
        if 200 <= response.status < 300:
            return int(response.status)
        problem = f"the receiver answered {response.status}"
        if response.status == _GONE:
            if on_gone:
                on_gone(url)
            raise Fail(problem)
        from bide.execution.http import retry_after

        asked = retry_after(response.headers.get("retry-after", ""), now)
        after = None if asked is None else Duration(min(LONGEST_RETRY_AFTER, asked))
        if after is None and response.status in _OVERLOADED:
            after = _REST_FOR_OVERLOADED
        raise Retry(problem, after=after)

    return deliver


def _signatures(secrets: str | Sequence[str], content: str) -> str:
    import base64
    import hmac

    listed = [secrets] if isinstance(secrets, str) else secrets
    try:  # Secrets are handed out with and without their padding.
        keys = [base64.b64decode(secret.strip().removeprefix("whsec_") + "==") for secret in listed]
    except ValueError:
        keys = []
    if not keys or not all(keys):
        raise Fail("the webhook's secret is not 'whsec_' and base64", ErrorClass.INVALID_INPUT)
    digests = (hmac.digest(key, content.encode(), "sha256") for key in keys)
    return " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests)

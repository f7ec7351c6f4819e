"""A ready job that delivers webhooks, signed as the Standard Webhooks specification says."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from bide.execution.context import Context
from bide.model.errors import ErrorClass, InvalidInput, RouteDown
from bide.model.retry import Defer, Fail, Retry
from bide.model.units import HOUR, Duration
from bide.store.base import as_json

LONGEST_RETRY_AFTER = HOUR
Secret = str | Callable[[str], str]


def sender(secret: Secret) -> Callable[[Context, str, Any], int]:
    def deliver(ctx: Context, url: str, body: Any) -> int:
        from standardwebhooks import Webhook

        text, now = as_json(body), datetime.now(UTC)
        try:
            signature = Webhook(secret(url) if callable(secret) else secret).sign(ctx.key, now, text)
        except (ValueError, RuntimeError):
            raise Fail("the webhook's secret is not 'whsec_' and base64", ErrorClass.INVALID_INPUT) from None
        headers = {
            "content-type": "application/json",
            "webhook-id": ctx.key,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": signature,
        }
        try:
            response = ctx.http.post(url, headers=headers, content=text, follow_redirects=False)
        except RouteDown:
            raise Defer("5s") from None
        except InvalidInput as error:
            raise Fail(str(error), ErrorClass.INVALID_INPUT) from None
        problem = f"the receiver answered {response.status}"
        if response.status in (408, 425, 429) or response.status >= 500:
            raise Retry(problem, after=retry_after(response.headers.get("retry-after", ""), now))
        if response.status >= 300:
            raise Fail(problem)
        return int(response.status)

    return deliver


def retry_after(header: str, now: datetime) -> Duration | None:
    from email.utils import parsedate_to_datetime

    try:
        seconds = int(header) if header.strip().isdecimal() else (parsedate_to_datetime(header) - now).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return None
    return Duration(min(LONGEST_RETRY_AFTER, max(0, round(seconds * 1000))))

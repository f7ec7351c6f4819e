"""OpenTelemetry traces by the messaging conventions. It needs the extra `otel`, and is built on the public hooks alone.

Each enqueue is a producer span. Each attempt is a consumer span in a trace of its own, since it may come days later,
with a link to the span that enqueued its run.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import bide
from bide.model import extras

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider


def instrument(app: bide.App, *, tracer_provider: "TracerProvider | None" = None) -> None:
    """Trace the app's enqueues and attempts. Call it where the app is made, so that workers do too."""
    extras.require("otel", "tracing")
    from opentelemetry import propagate, trace
    from opentelemetry.context import Context

    tracer = trace.get_tracer("bide", tracer_provider=tracer_provider)

    @app.around_enqueue
    def send(enqueue: bide.Enqueue) -> Iterator[None]:
        attributes = _attributes("send", enqueue.job)
        if enqueue.count > 1:
            attributes["messaging.batch.message_count"] = enqueue.count
        name, kind = f"send {enqueue.job}", trace.SpanKind.PRODUCER
        with tracer.start_as_current_span(name, kind=kind, attributes=attributes) as span:
            # Baggage is left out, since callers choose its size, and could make every enqueue fail.
            propagate.inject(enqueue.metadata, trace.set_span_in_context(span, Context()))
            try:
                yield
            except Exception as error:
                span.set_attribute("error.type", _type_of(error))
                raise

    @app.around_attempt
    def process(ctx: bide.Context) -> Iterator[None]:
        sender = trace.get_current_span(propagate.extract(ctx.metadata)).get_span_context()
        attributes = _attributes("process", ctx.job)
        attributes |= {"messaging.message.id": str(ctx.run_id), "bide.attempt": ctx.attempt}
        with tracer.start_as_current_span(
            f"process {ctx.job}",
            context=Context(),
            kind=trace.SpanKind.CONSUMER,
            attributes=attributes,
            links=[trace.Link(sender)] if sender.is_valid else [],
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except bide.Defer:  # The run has put itself off, which is no failure.
                raise
            except BaseException as error:  # An attempt that is cut short, as by its timeout, is no success.
                _record_failure(span, error)
                raise


def _attributes(operation: str, job: str) -> dict[str, str | int]:
    return {
        "messaging.system": "bide",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": job,
    }


def _record_failure(span: "Span", error: BaseException) -> None:
    from opentelemetry.trace import StatusCode

    span.record_exception(error)
    span.set_attribute("error.type", _type_of(error))
    span.set_status(StatusCode.ERROR, f"{type(error).__name__}: {error}")


def _type_of(error: BaseException) -> str:
    """The conventions ask for the full name, which is also the one in the exception's event."""
    return f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")

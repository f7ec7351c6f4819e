"""Collects the token usage of AI coding agents from their logs, exactly once. docs/usage.md is the manual."""

from bide.usage.adapter import Adapter, Call, Count, File, NotUnderstood, Visit, walk
from bide.usage.collector import Collector, check
from bide.usage.views import Price, Report, Row, Rule, Settings, SkippedInput, Source

__all__ = [
    "Adapter",
    "Call",
    "Collector",
    "Count",
    "File",
    "NotUnderstood",
    "Price",
    "Report",
    "Row",
    "Rule",
    "Settings",
    "SkippedInput",
    "Source",
    "Visit",
    "check",
    "walk",
]

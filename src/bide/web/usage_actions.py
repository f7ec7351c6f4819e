"""What the page about usage can change."""

from collections.abc import Callable
from typing import Any, cast

import bide
from bide.usage import Budget, Rule, with_subfolders
from bide.web.site import Done, Given, Site, choice, field, whole_path
from bide.web.usage import COLLECTING, LABELS


def _collect(site: Site, form: Given) -> Done:
    collector = site.collector
    collector.settings()  # A store that cannot hold usage says so here.
    site.start(COLLECTING, lambda: collector.collect(workers=True))
    return Done("Collecting from every enabled source.")


def _add_source(site: Site, form: Given) -> Done:
    name = site.collector.add_source(field(form, "agent"), whole_path(form, "root"))
    return Done(f"The source {name} is added. Collect now to read it.")


def _source(site: Site, form: Given) -> Done:
    name, enabled = field(form, "source"), field(form, "value") == "on"
    site.collector.enable_source(name, enabled)
    return Done(f"The source {name} is {'enabled' if enabled else 'disabled. Its history stays'}.")


def _remove_source(site: Site, form: Given) -> Done:
    site.collector.remove_source(name := field(form, "source"))
    return Done(f"The source {name} is removed. Its history stays.")


def _schedule(site: Site, form: Given) -> Done:
    name = field(form, "source")
    site.collector.schedule(name, _rule(form))
    rule = site.collector.rule(name)
    return Done(f"The source {name} is collected {rule.describe() if rule else 'at the global interval'}.")


def _rule(form: Given) -> Rule | None:
    zone = form.get("zone", "").strip() or None
    rules: dict[str, Callable[[], Rule | None]] = {
        "global": lambda: None,
        "every": lambda: bide.Every(field(form, "interval")),
        "daily": lambda: bide.Daily(field(form, "time"), tz=zone),
        "weekly": lambda: bide.Weekly(field(form, "day"), field(form, "time"), tz=zone),
    }
    return rules[choice(form, "kind", rules)]()


def _budget(site: Site, form: Given) -> Done:
    name, text = field(form, "name"), field(form, "amount")
    try:
        amount = float(text.strip("$% "))
    except ValueError:
        raise bide.InvalidInput(
            f"the amount is a number with a decimal point, such as 12.50, not {text!r:.30}"
        ) from None
    if form.get("limit"):
        budget = Budget(name, limit=field(form, "limit"), percent=amount)
    else:
        only = {label: field(form, label) for label in LABELS if form.get(label, "").strip()}
        if "project" in only:
            only["project"] = with_subfolders(only["project"])
        budget = Budget(name, cost_usd=amount, per=cast(Any, field(form, "per")), only=only)
    site.collector.set_budget(budget)
    return Done(f"The budget {name} is set.")


def _remove_budget(site: Site, form: Given) -> Done:
    site.collector.remove_budget(name := field(form, "name"))
    return Done(f"The budget {name} is removed.")


ACTIONS: dict[str, Callable[[Site, Given], Done]] = {
    "collect": _collect,
    "add-source": _add_source,
    "source": _source,
    "remove-source": _remove_source,
    "schedule": _schedule,
    "budget": _budget,
    "remove-budget": _remove_budget,
}

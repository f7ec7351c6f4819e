"""Budgets. Each has a job, which raises an ordinary alert once in a period."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta

import msgspec

import bide
from bide import formats
from bide.usage.storage import records
from bide.usage.views import Budget, BudgetStatus

MOST_BUDGETS = 100
_WITH_LIMITS = ("claude", "codex", "copilot")
_LOOK_BACK = timedelta(days=7)
"""A period's last calls may be collected only after it has ended, as when the machine sleeps over a weekend."""
_PERIOD_WORDS = {"day": "today", "week": "this week", "month": "this month"}
_PAST_PERIOD_WORDS = {"day": "on {}", "week": "in the week of {}", "month": "in {:%Y-%m}"}
_WINDOW_SYNONYMS = {"7d": "week", "1w": "week", "weekly": "week", "monthly": "month", "daily": "day"}


def job_of(name: str) -> str:
    return f"usage-budget/{name}"


def stored(sql: bide.HostSql) -> list[Budget]:
    rows = sql.execute("SELECT budget FROM usage_budgets ORDER BY name")
    return [msgspec.json.decode(budget, type=Budget) for (budget,) in rows]


def save(app: bide.App, given: Budget) -> None:
    """A budget that has changed may alert again in the same period, but not for one that is over."""
    budget, now = _checked(given), records.millis(app.time())
    with app.tables.write() as sql:
        if len({budget.name, *(one.name for one in stored(sql))}) > MOST_BUDGETS:
            raise bide.InvalidInput(f"there may be {MOST_BUDGETS} budgets: remove one first")
        sql.execute(
            """INSERT INTO usage_budgets VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE
            SET budget = excluded.budget, quiet_until = excluded.quiet_until WHERE budget != excluded.budget""",
            (budget.name, msgspec.json.encode(budget).decode(), now),
        )


def delete(app: bide.App, name: str) -> None:
    with app.tables.write() as sql:
        if not sql.execute("DELETE FROM usage_budgets WHERE name = ?", (records.shown(name),)).rowcount:
            known = ", ".join(budget.name for budget in stored(sql))
            raise bide.NotFound(f"there is no budget {name!r}" + (f": use {known}" if known else ""))


def _checked(budget: Budget) -> Budget:
    from bide.usage.reports.periods import check_labels

    name = budget.name.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,49}", name):
        raise bide.InvalidInput(f"a budget's name is a word such as 'daily', not {budget.name[:60]!r}")
    if (budget.cost_usd is None) == (budget.limit is None):
        raise bide.InvalidInput("a budget is either a cost or a share of a limit: give one of them")
    if budget.cost_usd is not None:
        if not 0 < budget.cost_usd <= 10**9:
            raise bide.InvalidInput(f"a budget's cost is above 0 and at most 1,000,000,000, not {budget.cost_usd}")
        if budget.per not in _PERIOD_WORDS or budget.percent is not None:
            raise bide.InvalidInput("a budget's cost is for a day, week or month, and has no share: say which period")
        check_labels(budget.only)
        return msgspec.structs.replace(budget, name=name, only={k: records.shown(v) for k, v in budget.only.items()})
    if budget.percent is None or not 0 < budget.percent <= 100 or budget.only:
        raise bide.InvalidInput("a budget on a limit takes a share above 0 and up to 100 percent, and no labels")
    agent, _, window = records.shown(str(budget.limit)).strip().lower().replace(":", "/").partition("/")
    if agent not in _WITH_LIMITS:
        raise bide.InvalidInput(f"only {', '.join(_WITH_LIMITS)} have limits, as in codex/week: {agent!r} has none")
    window = _WINDOW_SYNONYMS.get(window, window) or budget.per or ""
    if window and not re.fullmatch(r"(.{1,100}/)?([0-9]{1,6}[hm]|day|week|month|primary|secondary)", window):
        raise bide.InvalidInput(f"a limit's window is named as in 5h, week or month, not {window[:60]!r}")
    if budget.per and not window.endswith(budget.per):
        raise bide.InvalidInput(f"the period of a limit is its own window, {window}, and cannot be a {budget.per}")
    return Budget(name, limit=f"{agent}/{window}" if window else agent, percent=budget.percent)


def statuses(app: bide.App) -> list[BudgetStatus]:
    with app.tables.read() as sql:
        found = stored(sql)
    return [_statuses_since(app, budget, app.time())[-1] for budget in found]


def _statuses_since(app: bide.App, budget: Budget, since: datetime) -> list[BudgetStatus]:
    """One for each period from then until now. A limit has only its present window."""
    return _cost_statuses(app, budget, since) if budget.limit is None else [_limit_status(app, budget, budget.limit)]


def _cost_statuses(app: bide.App, budget: Budget, since: datetime) -> list[BudgetStatus]:
    from bide.usage.reports.periods import report

    with app.tables.read() as sql:
        tz = records.settings(sql).tz
    zone, allowed, per = bide.find_zone(tz) if tz else None, budget.cost_usd or 0, str(budget.per)
    labels = "".join(f", {name} {value}" for name, value in budget.only.items())
    today, found = app.time().astimezone(zone).date(), []
    day = min(since.astimezone(zone).date(), today)
    while day <= today:
        first, day = _period(per, day)
        totals = report(app, None, (), (first, day - timedelta(days=1)), budget.only, zone).totals
        used = totals.cost_usd or 0.0
        amount = f"{'at least ' if totals.unpriced_calls else ''}{formats.dollars(used)} of {formats.dollars(allowed)}"
        when = _PERIOD_WORDS[per] if day > today else _PAST_PERIOD_WORDS[per].format(first)
        resets_at = datetime.combine(day, time(), zone).astimezone(UTC)
        found.append(BudgetStatus(budget, used, used >= allowed, resets_at, f"{amount} {when}{labels}"))
    return found


def _period(per: str, today: date) -> tuple[date, date]:
    """Its first day, and that of the next one."""
    if per == "month":
        return (first := today.replace(day=1)), (first + timedelta(days=31)).replace(day=1)
    first = today - timedelta(days=today.weekday() if per == "week" else 0)
    return first, first + timedelta(days=7 if per == "week" else 1)


def _limit_status(app: bide.App, budget: Budget, name: str) -> BudgetStatus:
    from bide.usage import limits

    readings = [one for one in limits.current(app) if name in (one.agent, f"{one.agent}/{one.name}".lower())]
    if not readings:
        return BudgetStatus(budget, None, False, None, f"no current reading of {name}")
    fullest, allowed = max(readings, key=lambda one: one.used_percent), budget.percent or 0
    summary = f"{fullest.used_percent:.0f}% of {fullest.agent}/{fullest.name}, with the budget at {allowed:g}%"
    return BudgetStatus(budget, fullest.used_percent, fullest.used_percent >= allowed, limits.ends_at(fullest), summary)


def jobs_due(app: bide.App) -> Iterator[str]:
    """Those of the budgets that have been crossed, and have not yet raised their alert for it."""
    for budget, since in _awake(app):
        try:
            crossed = any(status.crossed for status in _statuses_since(app, budget, since))
        except bide.Conflict:  # The price list is not installed. Reports say so, and collection must go on.
            continue
        if crossed:
            yield job_of(budget.name)


def _awake(app: bide.App) -> list[tuple[Budget, datetime]]:
    """The budgets that may alert, each with an instant in the first period that it may alert for."""
    now = app.time()
    query = "SELECT budget, max(coalesce(quiet_until, 0), ?) AS since FROM usage_budgets WHERE since <= ?"
    with app.tables.read() as sql:
        rows = sql.execute(query, (records.millis(now - _LOOK_BACK), records.millis(now))).fetchall()
    return [(msgspec.json.decode(budget, type=Budget), records.instant(since)) for budget, since in rows]


def alert(app: bide.App, ctx: bide.Context, name: str) -> None:
    """Each alert is stored in one transaction with the note that keeps the budget quiet."""
    for budget, since in _awake(app):
        for status in _statuses_since(app, budget, since) if budget.name == name else ():
            if status.crossed and status.resets_at:
                ctx.warn(f"the budget {name} has been crossed: {status.summary}")
                ctx.commit((name, records.millis(status.resets_at)))

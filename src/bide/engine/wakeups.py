"""When the owner should next be woken, within the wakeup budgets."""

from bide.engine.work import Work
from bide.model.limits import Wakeups
from bide.model.units import Millis
from bide.rules.admission import earliest
from bide.rules.wakeups import Spent
from bide.store import meta, timers
from bide.store.meta import Outlook

OVERALL = ""


class Planner:
    def __init__(self, overall: Wakeups | None) -> None:
        self._overall = overall
        self._spent: dict[str, Spent] = {}
        self.held: dict[str, Millis] = {}  # These groups are next woken later than they want.

    def plan(self, work: Work, outlook: Outlook, on_mains: bool) -> Millis | None:
        wake_at = outlook.wake_at
        if on_mains and wake_at is not None and outlook.opens_at != wake_at:
            # The same triggers are served by the moment the last of them opens, and the power may not last.
            wake_at = timers.last_opening_by(work.db, wake_at)
        wanted = earliest(wake_at, outlook.due_at)
        budgets = work.catalog.wakeup_budgets
        if not budgets and self._overall is None:
            return wanted
        self._charge(work, budgets)
        self.held = {}
        exhausted = [name for name, budget in budgets.items() if self._spent_by(work, name).exhausted(budget, work.now)]
        if exhausted:
            members = {name: work.catalog.groups[name] for name in exhausted}
            wanted = timers.first_wakeup(work.db, [job for jobs in members.values() for job in jobs], among=False)
            for name, jobs in members.items():
                own = timers.first_wakeup(work.db, jobs, among=True)
                wanted = earliest(wanted, self._allowed(work, name, budgets[name], own))
        return wanted if self._overall is None else self._allowed(work, OVERALL, self._overall, wanted)

    def _allowed(self, work: Work, name: str, budget: Wakeups, wanted: Millis | None) -> Millis | None:
        if wanted is None:
            return None
        allowed = self._spent_by(work, name).postponed(budget, wanted, work.now)
        if allowed > wanted:
            self.held[name] = allowed
        return allowed

    def _charge(self, work: Work, budgets: dict[str, Wakeups]) -> None:
        charged: dict[str, bool] = {}
        for job, exact in work.woken_for:
            group = work.job(job).spec.group
            # A group that is held pays nothing for joining a wakeup that another caused.
            if self.held.get(group.name if group else OVERALL, 0) > work.now or self.held.get(OVERALL, 0) > work.now:
                continue
            for name in (group.name if group and group.name in budgets else None, OVERALL if self._overall else None):
                if name is not None:
                    charged[name] = charged.get(name, False) or exact
        for name, exact in charged.items():
            work.db.exclusive()
            self._spent[name] = meta.document(work.db, f"wakeups {name}", Spent).counted(exact, work.now)
            meta.save_document(work.db, f"wakeups {name}", self._spent[name])

    def _spent_by(self, work: Work, name: str) -> Spent:
        if name not in self._spent:
            self._spent[name] = meta.document(work.db, f"wakeups {name}", Spent)
        return self._spent[name]

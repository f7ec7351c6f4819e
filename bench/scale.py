"""What size costs: a long queue with many schedules, and a million runs through one owner."""

import os

from harness import Trial, interleaved, run_parts, show

ROUND, ROUNDS = 10_000, 100


def step_cost(pending, schedules):
    with Trial() as trial:
        trial.do("fill", "plain", pending)
        trial.do("add_schedules", schedules)
        os.sync()  # or the steps' syncs would compete with the writing of the queue
        return trial.do("drain_some", 8000)


def step():
    costs = interleaved({"small": lambda: step_cost(10_000, 100), "large": lambda: step_cost(1_000_000, 10_000)})
    ratio = costs["large"] / costs["small"]
    show("1,000,000 pending, 10,000 schedules, against a hundredth", f"{ratio:.2f} x", "<= 1.3 x", ratio <= 1.3)


def growth():
    sizes = {}
    with Trial() as trial, trial.background(trial.role("serve")) as owner:
        for done in range(1, ROUNDS + 1):
            trial.do("fill_and_wait", ROUND)
            stored = sum(file.stat().st_size for file in (trial.folder / "bide").glob("*.db*"))
            sizes[done] = {"Resident": owner.memory_info().rss / 2**20, "Store": stored / 2**20}
    for name, last in sizes[ROUNDS].items():
        early = sizes[ROUNDS // 5][name]
        figure = f"{early:.1f} and {last:.1f} MiB"
        show(f"{name} after 200,000 and 1,000,000 runs", figure, "<= 1.1 x", last <= 1.1 * early)


if __name__ == "__main__":
    run_parts([step, growth])

"""Programs that run for hours leave the owner room for other work."""

from contextlib import closing

from support.project import eventually

import bide


def test_four_long_commands_hold_up_neither_a_function_nor_another_command(store_url):
    with closing(bide.App("shop", store=store_url)) as app:
        app.migrate()
        function = app.job(name="function")(lambda ctx: None)
        with app.running(grace="0s"):
            long = [app.add(f"long{n}", bide.Command(["sleep", "600"])).enqueue() for n in range(4)]
            eventually(lambda: all(run.state == "running" for run in long))
            others = [function.enqueue(), app.add("quick", bide.Command(["true"])).enqueue()]
            assert [run.wait("30s").state for run in others] == ["succeeded"] * 2

from datetime import datetime

import pytest

from bide.model.errors import InvalidInput
from bide.model.past_times import past_time
from bide.model.units import to_millis


def local(day, hour=0, minute=0):
    return to_millis(datetime(2030, 1, day, hour, minute).astimezone())


@pytest.mark.parametrize(
    ("text", "since", "until"),
    [
        ("2 hours ago", local(15, 10), local(15, 10)),
        ("9:00", local(15, 9), local(15, 9)),
        ("2pm", local(14, 14), local(14, 14)),
        (" Yesterday", local(14), local(15)),
        ("today 8:30", local(15, 8, 30), local(15, 8, 30)),
        ("2030-01-03", local(3), local(4)),
        ("2030-01-03 9:05", local(3, 9, 5), local(3, 9, 5)),
    ],
)
def test_each_way_to_say_it(text, since, until):
    now = local(15, 12)
    assert (past_time(text, "since", now), past_time(text, "until", now, end_of_day=True)) == (since, until)


@pytest.mark.parametrize("text", ["soon", "todays", "25:00", "2030-13-01", "9999-12-31", ""])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InvalidInput, match="until is a time such as"):
        past_time(text, "until", 0, end_of_day=True)

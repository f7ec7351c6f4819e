import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.programs import require

from bide.model.states import TRANSITIONS

MODEL = Path(__file__).parent / "run.pml"
PARTITION = MODEL.with_name("partition.pml")


def check(folder, *defines, model=MODEL):
    """spin exits with 0 on a violation too, so only its words count."""
    require("gcc")
    shutil.copy(model, folder)
    argv = [require("spin"), *defines, "-run", "-O1", "-m1000000", model.name]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True).stdout


def test_the_model_keeps_its_promises(tmp_path):
    report = check(tmp_path)
    assert "errors: 0" in report
    assert "Search not completed" not in report
    assert "depth too small" not in report
    assert re.findall(r"\((\d+) of \d+ states\)", report) != []
    assert "state = " not in report.partition("unreached")[2], "every move must be possible"


@pytest.mark.parametrize(
    ("check_removed", "violated"),
    [("FENCE", "state=="), ("EPOCH", "my_epoch==epoch"), ("IDEMPOTENCY", "may_have_acted")],
)
def test_it_fails_without_each_check(tmp_path, check_removed, violated):
    report = check(tmp_path, f"-DNO_{check_removed}")
    assert "errors: 1" in report
    assert violated in re.search("assertion violated.*", report)[0]


def test_its_moves_are_the_transitions_in_the_code():
    moves = set(re.findall(r"(?<!inline )\bmove\((\w+), (\w+)\)", MODEL.read_text()))
    assert moves == {(source, target) for source, targets in TRANSITIONS.items() for target in targets}


def test_an_ordered_partition_keeps_its_order_and_strands_nothing(tmp_path):
    report = check(tmp_path, model=PARTITION)
    assert "errors: 0" in report
    assert "Search not completed" not in report
    assert "depth too small" not in report


@pytest.mark.parametrize(
    ("change", "violated"), [("NO_ORDER", "candidate=="), ("NO_OFFER", "state[2]=="), ("SPEND_LAST", "state[2]==")]
)
def test_the_partitions_model_fails_without_each_safeguard(tmp_path, change, violated):
    report = check(tmp_path, f"-D{change}", model=PARTITION)
    assert "errors: 1" in report
    assert violated in re.search("assertion violated.*", report)[0]

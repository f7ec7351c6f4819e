"""The examples in the manual work."""

import re
from pathlib import Path

from usage import logs

import bide
from bide.usage import Collector

PAGE = Path(__file__).parents[2] / "docs" / "concepts" / "usage-collection.md"
REPORTING, ADAPTER = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)


def test_the_report_from_python(home, capsys):
    logs.write(logs.transcript(home), logs.response("a"))
    exec(REPORTING, names := {"__name__": __name__})
    names["app"].close()
    assert capsys.readouterr().out.startswith("claude current\n{'month': '2029-12', 'model': 'claude-haiku-4-5'} 11 ")


def test_the_adapter(home, simulate):
    line = {"id": "a", "time": logs.NOON, "model": "m", "prompt_tokens": 3, "completion_tokens": 4}
    logs.write(home / ".scribe" / "log.jsonl", {"event": "start"}, line, line)
    exec(ADAPTER, names := {"__name__": __name__})
    collector = Collector(bide.App("host"), adapters=[names["adapter"]])
    simulate(collector.app)
    assert logs.collected(collector) == (1, 4)

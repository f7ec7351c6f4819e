import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("guide", ["django.md", "fastapi.md"])
def test_the_code_that_a_guide_quotes_is_in_its_example(guide):
    page = (ROOT / "docs" / "guides" / guide).read_text()
    quoted = re.findall(r'^```python title="(.*?)"\n(.*?)^```', page, re.DOTALL | re.MULTILINE)
    assert len(quoted) >= 3
    assert [path for path, code in quoted if code not in (ROOT / path).read_text()] == []

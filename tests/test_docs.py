import re
from pathlib import Path

import pytest

import ulam

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/models.md", "docs/sampling.md", "docs/problems.md"])
def test_the_examples_run_without_problems(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    assert isinstance(names["draws"], ulam.Draws)
    assert names["draws"].problems == ()

import re
from pathlib import Path

import pytest

import ulam

ROOT = Path(__file__).parent.parent
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if b"```python" in page.read_bytes()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_without_problems(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if '__name__ == "__main__"' not in block:  # Those start clusters, as test_workers does.
            exec(block, names)
    results = [
        each
        for each in names.values()
        if isinstance(
            each, ulam.Draws | ulam.Estimate | ulam.Distribution | ulam.Filtered | ulam.MarkovChain | ulam.Fit
        )
    ]
    assert results
    assert all(result.problems == () for result in results)


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"`(\w+)[(`]", (ROOT / "docs" / "reference.md").read_text(encoding="utf-8"))
    assert set(ulam.__all__) <= set(listed)

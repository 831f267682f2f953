import re
from pathlib import Path

import pytest

import ulam

ROOT = Path(__file__).parent.parent
PAGES = [
    "models",
    "sampling",
    "methods",
    "distributions",
    "integrals",
    "evidence",
    "discrete",
    "denoising",
    "filters",
    "chains",
    "information",
    "fitting",
    "slow-densities",
    "problems",
]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_the_examples_run_without_problems(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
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

import csv
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import ulam

NAMES = ["<script>", "=1+1", "<img src=x onerror=alert(1)>", "$\\frac{$", "@a;=b"]


@pytest.fixture(scope="module")
def doubtful():
    with warnings.catch_warnings(action="ignore", category=ulam.ReliabilityWarning):
        return ulam.sample(
            lambda **x: -sum(v * v for v in x.values()), dict.fromkeys(NAMES, ulam.real()), draws=8, rng=1
        )


def test_the_report_in_a_browser(doubtful, tmp_path):
    doubtful.save(tmp_path / "run.nc")
    with pytest.warns(ulam.ReliabilityWarning):
        ulam.load(tmp_path / "run.nc").report(path := tmp_path / "run.html")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("There is no Chromium on PATH.")
    with sync_playwright() as playwright:
        page, requests, noise = playwright.chromium.launch(executable_path=chromium).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda each: noise.append(each))
        page.set_viewport_size({"width": 400, "height": 800})
        page.goto(path.as_uri(), wait_until="networkidle")
        assert ([url for url in requests if not url.startswith("data:")], noise) == ([path.as_uri()], [])
        titles = page.locator("h1, h2").all_inner_texts()
        assert titles[0].startswith("Do not rely") and titles[1:] == [
            "Problems, and what to do",
            "Summary",
            "Traces",
            "Ranks",
            "Pairs",
        ]
        assert page.locator("dd").all_inner_texts() == [problem.message for problem in doubtful.problems]
        assert page.locator("tbody td:first-child").all_inner_texts() == NAMES
        assert page.evaluate("[document.scripts.length, ...[...document.images].map(x => x.naturalWidth > 300)]") == [
            0,
            *[True] * 3,
        ]
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_names_stay_text_in_a_spreadsheet_and_numbers_stay_whole(doubtful, tmp_path):
    doubtful.to_csv(path := tmp_path / "draws.csv")
    with path.open(encoding="utf-8") as file:
        assert next(csv.reader(file)) == ["chain", "draw", NAMES[0], "'=1+1", *NAMES[2:4], "'@a;=b"]
    table = pd.read_csv(path, index_col=[0, 1], float_precision="round_trip")
    np.testing.assert_array_equal(table, doubtful.to_pandas())
    assert table.index.equals(doubtful.to_pandas().index)


def test_a_private_file_stays_private(doubtful, tmp_path):
    (path := tmp_path / "draws.csv").touch(0o600)
    doubtful.to_csv(path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_opens_and_plots_a_saved_run(tmp_path):
    import arviz

    draws = ulam.sample(lambda a, b: -(a @ a + b * b) / 2, {"a": ulam.real(2), "b": ulam.real()}, rng=1)
    draws.save(path := tmp_path / "run.nc")
    data = arviz.from_netcdf(path)
    np.testing.assert_array_equal(data.posterior["a"], draws["a"])
    assert arviz.plot_trace(data) is not None

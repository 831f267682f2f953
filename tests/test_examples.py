import runpy
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parent.parent / "examples"


def holds(estimate, truth):
    return abs(estimate.value - truth) < 4.5 * estimate.error < 0.1 * abs(truth)


CHECKS = {
    "area_in_image": lambda pixels, lake, **_: holds(pixels, lake.sum()),
    "bayes_rule": lambda chance, **_: chance == pytest.approx(2 / 13),
    "denoising": lambda wrong, **_: wrong < 0.01,
    "ecdf_converging": lambda gap, ecdf, **_: gap < ecdf.band().half_width < 0.005,
    "eight_schools": lambda space, **_: list(space) == ["mu", "tau", "z"],
    "energy_model": lambda constant, exact, **_: holds(constant, exact),
    "fit_gaussian": lambda best, heights, **_: best.values["sd"] == pytest.approx(heights.std()),
    "importance": lambda tail, **_: holds(tail, 2.866515719e-7),
    "integral_three_ways": lambda estimate, **_: holds(estimate, 2 - 122 * np.exp(-10)),
    "inverse_cdf": lambda by_hand, **_: by_hand.mean() == pytest.approx(np.sqrt(8 / np.pi), abs=0.01),
    "markets": lambda bullish, **_: bullish == pytest.approx(0.625, abs=0.02),
    "metropolis_hastings": lambda flow, mean, **_: np.allclose(flow, flow.T) and holds(mean, 3),
    "pi": lambda thrown, spread, **_: holds(thrown, np.pi) and holds(spread, np.pi),
    "rejection": lambda constant, **_: holds(constant, np.log(1.2 * np.sqrt(2 * np.pi))),
    "tracking": lambda miss, **_: miss < 1.35,  # the median miss of a sighting
    "two_dice": lambda shared, **_: shared == pytest.approx(3.2744019 - np.log2(6)),
}


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.py")))
def test_an_example_gives_the_known_answer(name, capsys):
    assert CHECKS[name](**runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__"))
    assert capsys.readouterr().out
    assert f"({name}.py)" in (FOLDER / "README.md").read_text(encoding="utf-8")

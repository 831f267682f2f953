"""A quick slice of the checks in `benchmarks`: error bars, ranks, random programs, readers and limits."""

import random
from functools import partial

import calibrate
import fuzz
import limits
import numpy as np
import programs
import pytest
import ranks

import ulam

HARD = [name for name, (_, is_hard) in calibrate.questions().items() if is_hard]
EASY = [name for name in calibrate.questions() if name not in HARD]


def outcomes(names, seeds):
    return {name: calibrate.run(seeds, None, name)[0] for name in names}


def test_easy_problems_are_right_and_their_intervals_cover():
    runs = [each for found in outcomes(EASY, range(5)).values() for each in found]
    assert not any(each.is_quietly_wrong for each in runs)
    assert np.mean([each.is_right for each in runs]) > 0.97
    assert 0.88 < np.mean([each.covers for each in runs]) < 1


def test_hard_problems_are_mostly_right_and_never_quietly_wrong():
    runs = {name: each for name, (each,) in outcomes(HARD, range(1)).items()}
    assert [name for name, each in runs.items() if each.is_quietly_wrong] == []
    assert np.mean([each.is_right for each in runs.values()]) > 0.75


def test_nuts_reaches_the_tails_of_a_banana():
    banana = calibrate.questions()["banana"][0]
    shares = [np.mean(abs(ulam.sample(banana.log_density, banana.space, rng=k)["x"][..., 0]) > 2.7) for k in range(6)]
    assert min(shares) > 0.001
    assert np.mean(shares) == pytest.approx(0.00693, rel=0.4)


def test_a_lasting_change_of_level_widens_a_filter_s_error():
    (found,) = outcomes(["filter, a change point"], range(40)).values()
    assert np.mean([each.covers for each in found if not each.flags]) > 0.8


@pytest.mark.parametrize("method", ranks.METHODS, ids=str)
def test_ranks_are_uniform(method):
    assert ranks.p_values(partial(ranks.ranks, method), range(60))[0].min() > 1e-5


def test_ranks_show_a_wrong_model():
    assert ranks.p_values(partial(ranks.ranks, ulam.NUTS(), slip=3), range(60))[0].min() < 1e-5


def test_random_programs_agree():
    engines, faults = zip(*map(programs.compare, range(40)))
    assert "".join(faults) == ""
    assert engines.count("lanes") > 20


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # h5netcdf's, after a failed opening
@pytest.mark.parametrize("reader", fuzz.READERS)
def test_readers_raise_only_input_errors(reader, tmp_path):
    left = iter(range(25 if reader == "load" else 1000))
    assert list(fuzz.faults(reader, tmp_path / "input", random.Random(0), lambda: next(left, -1) >= 0)) == []


@pytest.mark.parametrize("name", limits.CASES)
def test_input_past_a_limit_is_refused(name):
    with pytest.raises(ulam.InputError, match=r"at most|may take"):
        limits.CASES[name]()

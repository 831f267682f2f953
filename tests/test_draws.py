import pickle

import numpy as np
import pytest

import ulam


def log_density(tau, z):
    return -tau - np.sum(z**2) / 2


@pytest.fixture(scope="module")
def draws():
    return ulam.sample(log_density, {"tau": ulam.positive(), "z": ulam.real(2, 3)}, rng=1)


def test_summary(draws):
    text, table = str(draws), draws.summary()
    assert all(part in text for part in ("NUTS", "lanes", "z[1, 2]", "ess_tail", "No problems"))
    assert table.loc["z[1, 2]", "mean"] == pytest.approx(draws["z"][..., 1, 2].mean())
    assert table.loc["tau", "sd"] == pytest.approx(draws["tau"].std(ddof=1))
    assert table.loc["tau", "95%"] == pytest.approx(np.quantile(draws["tau"], 0.95))


def test_a_long_summary_is_shortened_and_names_stay_text():
    draws = ulam.sample(lambda **point: -np.sum(point["<b>"] ** 2), {"<b>": ulam.real(300)}, rng=1)
    assert len(str(draws).splitlines()) < 25
    assert "<b>" not in draws._repr_html_()
    assert len(draws.summary()) == 300


def test_stats_are_in_the_users_coordinates(draws):
    stats = draws.stats
    assert {values.shape for values in stats.values()} == {draws["tau"].shape}
    np.testing.assert_allclose(stats["lp"], -draws["tau"] - (draws["z"] ** 2).sum(axis=(2, 3)) / 2, atol=1e-12)
    assert (stats["n_steps"] >= 2 ** (stats["tree_depth"] - 1)).all()
    assert draws.evaluations > stats["n_steps"].sum()


def test_containers(draws):
    frame, tree = draws.to_pandas(), draws.to_datatree()
    assert frame.loc[(3, 7), "z[1, 0]"] == draws["z"][3, 7, 1, 0]
    assert tree["posterior"]["z"].dims == ("chain", "draw", "z_dim_0", "z_dim_1")
    np.testing.assert_array_equal(tree["posterior"]["z"], draws["z"])
    names = "lp acceptance_rate step_size tree_depth n_steps diverging energy reached_max_treedepth"
    assert set(tree["sample_stats"].data_vars) == set(names.split())


def test_expect_takes_any_python_function(draws, assert_right):
    traced, plain = draws.expect(lambda tau, z: tau > 1), draws.expect(lambda tau, z: 1 if tau > 1 else 0)
    assert (traced.value, traced.error) == (plain.value, plain.error)
    assert_right(traced, np.exp(-1), 0.02)
    assert_right(draws.expect(lambda tau, z: z**2), np.ones((2, 3)), 0.05)


def test_expect_with_some_of_the_names(draws):
    assert draws.expect(lambda tau: tau).value == pytest.approx(draws["tau"].mean())


def test_expect_draws_a_new_random_number_for_each_point(draws, assert_right):
    rng = np.random.default_rng(0)
    assert_right(draws.expect(lambda z: z[0, 0] + rng.normal() > 2), 0.0786496, 0.007)


def test_draws_can_be_pickled(draws):
    copy = pickle.loads(pickle.dumps(draws))
    assert str(copy) == str(draws)
    with pytest.raises(ulam.InputError, match="original"):
        copy.extend(ess=5000)


def test_expect_names_a_point_where_g_is_nan(draws):
    with pytest.raises(ulam.InputError, match="is nan at tau="):
        draws.expect(lambda tau, z: np.sqrt(tau - 0.01))


@pytest.mark.parametrize(
    ("g", "kind"), [(lambda tau, z: tau > 30, "rare_event"), (lambda tau, z: tau**-1.5, "heavy_tail")]
)
def test_expect_doubts_its_error_bar(draws, g, kind):
    with pytest.warns(ulam.ReliabilityWarning):
        estimate = draws.expect(g)
    assert [problem.kind for problem in estimate.problems] == [kind]
    assert estimate.error > 0


def test_extend_carries_on_the_same_chains(draws):
    before = draws["z"].copy()
    longer = draws.extend(ess=8000)
    assert longer.summary()["ess_bulk"].min() >= 8000
    np.testing.assert_array_equal(draws["z"], before)
    unbroken = ulam.sample(
        log_density, {"tau": ulam.positive(), "z": ulam.real(2, 3)}, draws=longer["z"].shape[1], rng=1
    )
    np.testing.assert_array_equal(longer["z"], unbroken["z"])
    np.testing.assert_array_equal(draws.extend(ess=8000)["z"], longer["z"])


@pytest.mark.parametrize("method", [None, ulam.NUTS()], ids=str)
def test_extend_refuses_changed_data(method):
    data = np.zeros(3)
    draws = ulam.sample(lambda x: -np.sum((x - data) ** 2), ulam.real(), method=method, rng=1)
    data += 1
    with pytest.raises(ulam.InputError, match="has changed"):
        draws.extend(ess=5000)


@pytest.mark.parametrize("method", [None, ulam.NUTS()], ids=str)
def test_error_bars_cover(method):
    def error_in_errors(seed):
        estimate = ulam.sample(lambda x: 2 * np.log(x) - x, ulam.positive(), method=method, rng=seed).expect(
            lambda x: x
        )
        return (estimate.value - 3) / estimate.error

    scores = np.array([error_in_errors(seed) for seed in range(200)])
    assert abs(scores.mean()) < 0.35
    assert 0.78 < scores.std() < 1.25

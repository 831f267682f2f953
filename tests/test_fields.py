"""Markov fields, against enumeration and Kaufman's solution."""

import pickle
import subprocess
import sys

import lattices
import numpy as np
import pytest
from scipy import special, stats

import ulam
from ulam import MarkovField

GIBBS = ulam.Gibbs()


def assert_right(estimate, truth, most_error=np.inf):
    assert np.all(abs(estimate.value - truth) <= 4.5 * estimate.error + 1e-10), (estimate, truth)
    assert np.max(estimate.error) <= most_error


def line(count):
    return np.column_stack([np.arange(count - 1), np.arange(1, count)])


RING = MarkovField.ising(np.zeros(5), lattices.torus_edges(5), -1)
STIFF = MarkovField.ising(np.full(6, 0.1), line(6), 400)


def mixed(seed, zeros):
    """Factors of every order up to 4, on variables of 1 to 5 values, as a list."""
    rng = np.random.default_rng(seed)
    sizes, factors = [2, 3, 5, 1, 2, 4, 2, 3], [((), 0.7)]
    for order in [1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4]:
        scope = rng.choice(8, order, replace=False)
        table = rng.normal(size=np.take(sizes, scope))
        factors.append((scope, np.where((rng.random(table.shape) < zeros) & (table < table.max()), -np.inf, table)))
    return sizes, factors


def by_hand(sizes, factors):
    return lattices.enumerated(
        lambda x: sum(np.asarray(table)[tuple(x[list(scope)])] for scope, table in factors), sizes
    )


def pairs(k, table, seed):
    rng, edges = np.random.default_rng(seed), lattices.torus_edges(2, 3)
    unary = np.where(np.eye(6, k, 1, dtype=bool), -np.inf, rng.normal(size=(6, k)))
    tables = table(rng, len(edges))
    factors = [*(([i], row) for i, row in enumerate(unary)), *zip(edges, np.broadcast_to(tables, (len(edges), k, k)))]
    return MarkovField.pairwise(unary, edges, tables), [k] * 6, factors


def small(name):
    if name in ("soft", "zeros"):
        return MarkovField(*(given := mixed(3, 0.2 * (name == "zeros")))), *given
    return {
        "binary": lambda: pairs(2, lambda rng, m: rng.normal(size=(m, 2, 2)), 1),
        "potts": lambda: pairs(4, lambda rng, m: 0.3 + rng.normal(size=(m, 1, 1)) * np.eye(4), 2),
        "shared": lambda: pairs(3, lambda rng, m: rng.normal(size=(3, 3)) / 2, 3),
    }[name]()


SMALL = ["soft", "zeros", "binary", "potts", "shared"]


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("method", [None, GIBBS], ids=str)
def test_small_fields_give_what_enumeration_does(name, method):
    field, sizes, factors = small(name)
    states, shares, marginals, log_z = by_hand(sizes, factors)
    found = field.marginals(atol=0.002, method=method, rng=1)
    assert_right(found, marginals, 0.002 if method else 1e-11)
    assert (found.value[marginals == 0] == 0).all()
    assert_right(ulam.log_z(field, atol=0.01, method=method, rng=2), log_z, 0.01 if method else 1e-11)
    best = field.most_probable(method=method, rng=3)
    assert (best.state.tolist(), best.is_exact) == (states[shares.argmax()].tolist(), method is None)
    assert best.log_density == pytest.approx(np.log(shares.max()) + log_z)
    assert np.allclose(np.exp(field.log_density(states) - log_z), shares)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("method", [None, ulam.Metropolis()], ids=str)
def test_draws_follow_the_joint_law(name, method):
    field, sizes, factors = small(name)
    states, shares, _, _ = by_hand(sizes, factors)
    draws = ulam.sample(field, method=method, rng=4)
    assert draws.engine == "lanes"
    assert np.allclose(draws.stats["lp"], field.log_density(draws["x"]))
    weights = np.random.default_rng(0).normal(size=(3, len(sizes)))
    assert_right(draws.expect(lambda x: np.cos(weights @ x)), shares @ np.cos(states @ weights.T))


def test_evidence():
    field, sizes, factors = small("zeros")
    states, shares, _, log_z = by_hand(sizes, factors)
    likeliest = states[shares.argmax()]
    fits = shares * (states[:, [2, 5]] == likeliest[[2, 5]]).all(axis=1)
    observed = field.observe({2: likeliest[2]}).observe({5: likeliest[5]})
    for method in (None, GIBBS):
        assert_right(ulam.log_z(observed, method=method, rng=1), log_z + np.log(fits.sum()))
        assert_right(observed.marginals(method=method, rng=1), [np.bincount(x, fits, 5) / fits.sum() for x in states.T])
    assert (ulam.sample(observed, rng=1)["x"][..., 2] == likeliest[2]).all()
    assert_right(ulam.log_z(field), log_z)


@pytest.mark.parametrize("method", [None, GIBBS], ids=str)
@pytest.mark.parametrize("name", ["binary", "zeros"])
def test_a_field_that_is_all_observed(name, method):
    field, _, _ = small(name)
    best = field.most_probable()
    observed = field.observe(dict(enumerate(best.state)))
    assert_right(ulam.log_z(observed, method=method, rng=1), best.log_density, 1e-9)
    assert np.array_equal(observed.marginals(method=method, rng=1).value.argmax(axis=1), best.state)
    assert np.array_equal(observed.most_probable(method=method, rng=1).state, best.state)
    assert (ulam.sample(observed, method=method, rng=1)["x"] == best.state).all()


def test_metropolis_knows_what_is_observed():
    field = MarkovField.ising(np.zeros(60), line(60), 0.5).observe({i: i // 2 % 2 for i in range(0, 60, 2)})
    for init in (None, field.most_probable().state):
        draws = ulam.sample(field, method=ulam.Metropolis(), init=init, rng=1)
        assert_right(draws.expect(lambda x: x[1::2]), field.marginals().value[1::2, 1])


@pytest.mark.parametrize("method", [None, GIBBS], ids=str)
def test_a_frustrated_ring(method):
    assert_right(ulam.log_z(RING, method=method, rng=1), 5.3386261123, 0.05)
    estimate = ulam.expect(lambda x: (2 * x[0] - 1) * (2 * x[1] - 1), RING, method=method, rng=1)
    assert_right(estimate, -0.5716288063, 0.006)
    found = RING.observe({0: 1}).marginals(method=method, rng=1)
    assert abs(found.value[2, 1] - 0.5929589756) < 4.5 * found.error[2, 1] + 1e-10


@pytest.mark.parametrize("method", [None, GIBBS], ids=str)
def test_a_stiff_line(method):
    assert_right(ulam.log_z(STIFF, method=method, rng=1), 2000.8632824673, 0.05)
    assert_right(STIFF.marginals(method=method, rng=1), [1 - 0.7685247835, 0.7685247835], 0.01)
    draws = ulam.sample(STIFF, method=method, init=np.ones(6), rng=1)
    assert_right(draws.expect(lambda x: x[0]), 0.7685247835, 0.012)


@pytest.mark.parametrize(("init", "kind"), [(np.ones(6), "never_moved"), (None, "not_mixed")])
def test_frozen_chains_are_not_certainty(init, kind):
    with pytest.warns(ulam.ReliabilityWarning):
        assert kind in dict(ulam.sample(STIFF, init=init, warmup=100, draws=100, rng=1).problems)


def test_a_narrow_well_that_every_quench_misses():
    """Each spin is pulled to 0, but the one state with a 1 and a 0 by turns outweighs all the rest."""
    well = np.zeros([2] * 8)
    well[(1, 0) * 4] = 50
    field = MarkovField([2] * 8, [(range(8), well), *(([i], [0, -12.0]) for i in range(8))])
    assert_right(field.marginals(method=GIBBS, rng=1), field.marginals().value, 0.01)


def test_the_founding_example():
    marginals, log_z = lattices.founding_answer()
    values = np.arange(50)
    field = MarkovField.pairwise(np.tile(-0.02 * values, (100, 1)), line(100), -0.1 * abs(values[:, None] - values))
    assert_right(field.marginals(), marginals, 1e-11)
    assert_right(ulam.log_z(field), log_z, 1e-10)
    assert_right(field.marginals(method=GIBBS, rng=1), marginals, 0.01)


def test_blocks_cross_a_long_chain_of_zeros():
    """Sixty copies of one variable can change only all together."""
    unary = np.zeros((60, 3))
    unary[7] = np.log([1, 2, 5])
    field = MarkovField.pairwise(unary, line(60), np.where(np.eye(3), 0, -np.inf))
    draws = ulam.sample(field, warmup=10, draws=500, rng=1)
    assert "block moves" in repr(draws)
    assert_right(draws.expect(lambda x: x[59] == np.arange(3)), np.array([1, 2, 5]) / 8, 0.01)


def test_colourings_of_a_lattice_too_wide_for_one_block():
    field = MarkovField.pairwise(
        np.random.default_rng(0).normal(size=(36, 3)), lattices.torus_edges(4, 9), np.where(np.eye(3), -np.inf, 0)
    )
    assert_right(field.marginals(atol=0.02, method=GIBBS, rng=1), field.marginals().value, 0.02)
    assert_right(ulam.log_z(field, method=GIBBS, rng=1), ulam.log_z(field).value, 0.05)


@pytest.mark.parametrize(("k", "coupling"), [(2, -1.2), (3, 1.6), (4, 1.5)])
def test_cluster_moves_keep_the_law(k, coupling):
    unary = np.random.default_rng(k).normal(size=(16, k)) / 10
    field = MarkovField.pairwise(unary, lattices.torus_edges(4, 4), coupling * np.eye(k))
    draws = ulam.sample(field, ess=20_000, rng=1)
    assert "cluster moves" in repr(draws)
    assert_right(draws.expect(lambda x: x[:, None] == np.arange(k)), field.marginals().value, 0.004)


def test_a_spin_glass_is_tempered():
    rng, edges = np.random.default_rng(1), lattices.torus_edges(6, 6)
    field = MarkovField.ising(rng.normal(size=36) / 5, edges, 2.5 * rng.normal(size=len(edges)))
    draws = ulam.sample(field, rng=1)
    assert "tempering" in repr(draws)
    assert_right(draws.expect(lambda x: x[::5]), field.marginals().value[::5, 1])
    assert_right(ulam.log_z(field, method=GIBBS, rng=1), ulam.log_z(field).value, 0.05)
    assert field.most_probable(method=GIBBS, rng=1).log_density == pytest.approx(field.most_probable().log_density)


def test_kaufman_s_formula_is_that_of_elimination():
    for coupling in (0.2, lattices.CRITICAL, 0.7):
        assert_right(ulam.log_z(lattices.ferromagnet(5, coupling)), lattices.kaufman_log_z(5, coupling))


@pytest.mark.parametrize("coupling", [0.3, lattices.CRITICAL, 0.6])
def test_the_energy_of_the_ising_model(coupling):
    draws = ulam.sample(lattices.ferromagnet(24, coupling), rng=1)
    assert draws["x"].dtype == np.int8
    assert_right(draws.expect(lattices.energy_of(24)), lattices.kaufman_energy(24, coupling), 0.003)
    assert_right(draws.expect(lambda x: x.mean()), 0.5)


def test_the_constant_of_the_ising_model():
    estimate = ulam.log_z(lattices.ferromagnet(16, lattices.CRITICAL), rng=1)
    assert_right(estimate, lattices.kaufman_log_z(16, lattices.CRITICAL), 0.05)


def test_a_sweep_keeps_the_law_exactly():
    """Chains start from exact draws, so their ends are exact too; those of a slightly other field must not pass."""
    edges, h = lattices.torus_edges(5), np.linspace(-0.5, 0.3, 5)
    field = MarkovField.ising(h, edges, 0.4)
    states, shares, _, _ = lattices.enumerated(field.log_density, [2] * 5)
    starts = np.random.default_rng(0).choice(states, 100_000, p=shares)

    def p_value(field):
        with pytest.warns(ulam.ReliabilityWarning, match="fewer than 4"):
            ends = ulam.sample(field, init=starts, warmup=3, draws=1, rng=1)["x"][:, 0]
        return stats.chisquare(np.bincount(ends @ 2 ** np.arange(5)[::-1], minlength=32), len(ends) * shares).pvalue

    assert p_value(field) > 1e-6 > p_value(MarkovField.ising(h, edges, 0.42))


def test_a_large_field_shows_one_frozen_pair():
    couplings = np.r_[np.full(19_998, 0.2), 30]
    with pytest.warns(ulam.ReliabilityWarning) as caught:
        ulam.sample(MarkovField.ising(np.zeros(20_000), line(20_000), couplings), warmup=20, draws=60, rng=1)
    assert "not mixed in x[1999" in str(caught[0].message)
    assert (
        ulam.sample(MarkovField.ising(np.zeros(20_000), line(20_000), 0.2), warmup=20, draws=60, rng=1).problems == ()
    )


def test_a_frozen_pair_that_warm_up_overlooks_is_freed():
    field = MarkovField.ising(np.r_[np.zeros(19_999), 0.3], line(20_000), np.r_[np.zeros(19_998), 30])
    found = field.marginals(atol=0.02, method=GIBBS, rng=1)
    assert abs(found.value[-2, 1] - special.expit(0.6)) < 4.5 * found.error[-2, 1] < 0.09


def test_a_star_with_many_values_and_strong_couplings():
    edges = np.column_stack([np.zeros(300, int), np.arange(1, 301)])
    unary = np.zeros((301, 200))
    unary[0] = np.arange(200) / 20
    draws = ulam.sample(MarkovField.pairwise(unary, edges, 1.1 * np.eye(200)), ess=400, rng=1)
    assert draws["x"].dtype == np.int16
    assert_right(draws.expect(lambda x: x[0] * 1000), 1000 * special.softmax(unary[0]) @ np.arange(200))


@pytest.mark.parametrize("chains", [1, 3, 20])
def test_thinning_threads_and_resuming_change_nothing(chains, tmp_path, monkeypatch):
    field, options = lattices.ferromagnet(6, 0.1), {"warmup": 7, "chains": chains, "rng": 1}
    every = ulam.sample(field, draws=3000, **options)
    monkeypatch.setenv("ULAM_THREADS", "1")
    ulam.sample(field, draws=700, thin=3, checkpoint=tmp_path / "run.nc", **options)
    thinned = ulam.sample(field, draws=1000, thin=3, checkpoint=tmp_path / "run.nc", **options)
    assert np.array_equal(thinned["x"], every["x"][:, 2::3])
    assert thinned.evaluations == 36 * chains * 3007
    with pytest.raises(ulam.InputError, match="has changed"):
        ulam.sample(lattices.ferromagnet(6, 0.11), draws=1100, thin=3, checkpoint=tmp_path / "run.nc", **options)


def test_draws_are_saved_extended_and_summarised(tmp_path):
    draws = ulam.sample(STIFF, rng=1)
    longer = draws.extend(ess=5000)
    assert np.array_equal(longer["x"][:, : draws["x"].shape[1]], draws["x"])
    draws.save(tmp_path / "run.nc")
    for copy in (ulam.load(tmp_path / "run.nc"), pickle.loads(pickle.dumps(draws))):
        assert (copy["x"].dtype, copy.method, repr(copy)) == (np.int8, GIBBS, repr(draws))
    assert np.allclose(draws.summary()["mean"], draws["x"].mean(axis=(0, 1)))
    assert_right(draws.log_z(), 2000.8632824673)


def test_the_constant_does_not_depend_on_the_number_of_chains():
    draws = ulam.sample(RING, method=GIBBS, init=[[0, 1, 0, 1, 1], [1, 1, 0, 0, 1]], rng=1)
    assert_right(constant := draws.log_z(), 5.3386261123, 0.05)
    assert constant.freedom == 15


def test_both_engines_draw_alike(monkeypatch):
    field, _, _ = small("zeros")
    on_lanes = ulam.sample(field, draws=50, rng=1)
    monkeypatch.setenv("ULAM_ENGINE", "xla")
    on_xla = ulam.sample(field, draws=50, rng=1)
    assert on_xla.engine == "xla"
    assert np.array_equal(on_xla["x"], on_lanes["x"])


def test_a_field_keeps_its_own_copy():
    h, couplings = np.array([0.3, 0.0]), np.array([1.0])
    field = MarkovField.ising(h, [(0, 1)], couplings)
    h[:], couplings[:] = 9, 9
    assert ulam.log_z(field).value == pytest.approx(np.log(4 * np.cosh(0.3) * np.cosh(1)))
    assert repr(pickle.loads(pickle.dumps(field))) == "MarkovField(2 variables with 2 values, 1 factor joining them)"


def test_a_limit_on_time_is_reported():
    for call in (lattices.ferromagnet(40, 0.44).marginals, lambda **x: ulam.log_z(lattices.ferromagnet(40, 0.44), **x)):
        with pytest.warns(ulam.ReliabilityWarning):
            assert "time" in dict(call(max_seconds=1e-3, rng=1).problems)


def test_exact_answers_need_no_jax():
    code = "import sys, ulam; ulam.MarkovField.ising([0, 1], [(0, 1)], 1).marginals(); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


DIFFER = np.where(np.eye(2), -np.inf, 0)


@pytest.mark.parametrize("ask", [ulam.sample, ulam.log_z, MarkovField.marginals, MarkovField.most_probable])
@pytest.mark.parametrize("method", [None, GIBBS], ids=str)
def test_a_field_with_no_state_is_refused(ask, method):
    odd_ring = MarkovField.pairwise(np.zeros((5, 2)), lattices.torus_edges(5), DIFFER)
    for field in (odd_ring, MarkovField([2, 2], [((0, 1), DIFFER)]).observe({0: 1, 1: 1})):
        with pytest.raises(ulam.InputError, match="must allow some state"):
            ask(field, method=method)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MarkovField([], []), "sizes must list"),
        (lambda: MarkovField([2, 2.5], []), "whole numbers"),
        (lambda: MarkovField([2, 10**12], []), "at most"),
        (lambda: MarkovField([2, 2], [(0, 1, 2)]), "Factor 0 must be a pair"),
        (
            lambda: MarkovField([2, 3], [([0], [0, 0]), ((0, 1), np.zeros((3, 2)))]),
            r"factor 1 must have the shape \(2, 3\)",
        ),
        (lambda: MarkovField([2, 3], [((0, 1), np.zeros(6))]), "an axis for each"),
        (lambda: MarkovField([2, 2], [((0, -1), np.zeros((2, 2)))]), r"factor 0 has \[0, -1\]"),
        (lambda: MarkovField([2, 2], [((1, 1), np.zeros((2, 2)))]), "must differ"),
        (lambda: MarkovField([2], [(0, [0, 1]), (0, [0, np.nan])]), "factor 1 has nan"),
        (lambda: MarkovField.pairwise(np.zeros(3), [], np.eye(2)), "unary must have shape"),
        (lambda: MarkovField.pairwise(np.zeros((3, 2)), [[0, 1, 2]], np.eye(2)), "array of pairs"),
        (lambda: MarkovField.pairwise(np.zeros((3, 2)), [[0, 1]], np.eye(3)), "tables must have shape"),
        (lambda: MarkovField.pairwise([[0, np.inf]], [], np.eye(2)), "row 0 of unary has inf"),
        (lambda: MarkovField.ising(np.zeros((2, 2)), [], 1), "Flatten"),
        (lambda: MarkovField.ising([0, 0], [(0, 2)], 1), r"edge 0 has \[0, 2\]"),
        (lambda: MarkovField.ising([0, 0], [(0, 1)], [1, 2]), "one for each"),
        (lambda: MarkovField.ising([0, 0], [(0, 1)], -np.inf), "coupling of edge 0"),
        (lambda: RING.observe({5: 0}), "names 5"),
        (lambda: RING.observe({0: -1}), "spin of -1 is value 0"),
        (lambda: RING.observe([0, 1]), "must be a dict"),
        (lambda: RING.log_density([0, 1, 2, 0, 0]), "the state gives 2"),
        (lambda: RING.marginals(method=ulam.NUTS()), "None or ulam.Gibbs"),
        (lambda: ulam.sample(RING, ulam.integers(2, 5)), "its own space"),
        (lambda: ulam.sample(RING, method=ulam.NUTS()), "whole number"),
        (lambda: ulam.sample(RING.observe({0: 1}), init=np.zeros(5)), "init must be a state"),
        (lambda: ulam.sample(lattices.ferromagnet(300, 0.1), draws=10**4), "at most 4 GB"),
        (lambda: ulam.log_z(lattices.ferromagnet(300, 0.1)), "at most 65,536"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ulam.InputError, match=message):
        call()

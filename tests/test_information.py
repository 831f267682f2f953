"""Tables, entropy and divergence, and the empirical distribution."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ulam
from ulam import Table

DICE = Table(np.full((6, 6), 1 / 36), {"a": range(1, 7), "b": range(1, 7)})
JOINT = Table(np.random.default_rng(0).dirichlet(np.ones(24)).reshape(2, 3, 4), ["x", "y", "z"])
GAUSSIAN = np.log(2 * np.pi * np.e) / 2


def assert_right(estimate, truth, most_error):
    assert abs(estimate.value - truth) <= 4.5 * estimate.error <= 4.5 * most_error, (estimate, truth)


def test_two_dice():
    assert ulam.information(DICE.probability(lambda a, b: a + b == 7)) == pytest.approx(np.log(6))
    assert DICE.probability(lambda b: b > 4, a=1) == pytest.approx(1 / 18)
    assert ulam.entropy(DICE, base=6) == pytest.approx(2)
    assert DICE.independent("a", "b")
    assert ulam.mutual_information(DICE, "a", "b") < 1e-30


def test_the_chain_rule_and_bayes():
    p = JOINT.probabilities
    rebuilt = JOINT.conditional("y", "z") * JOINT.marginal("z", "y").conditional("z") * JOINT.marginal("z")
    assert (rebuilt.conditions, ulam.kl(JOINT, rebuilt.marginal("z", "x", "y")) < 1e-30) == ((), True)
    assert np.allclose(JOINT.given(y=2).probabilities, p[:, 2] / p[:, 2].sum())
    assert np.allclose(JOINT.conditional("y").given(y=2).probabilities, p[:, 2] / p[:, 2].sum())
    assert np.allclose(JOINT.marginal("z", "x").probabilities, p.sum(axis=1).T)
    assert ulam.conditional_entropy(JOINT, given="x") == pytest.approx(
        stats.entropy(p.ravel()) - stats.entropy(p.sum(axis=(1, 2)))
    )
    entropies = [ulam.entropy(JOINT.marginal(*names)) for names in ("x", "yz", "xyz")]
    assert ulam.mutual_information(JOINT, "x", ["y", "z"]) == pytest.approx(np.dot(entropies, [1, 1, -1]))


def test_a_common_cause():
    fork = JOINT.marginal("x") * JOINT.marginal("x", "y").conditional("x") * JOINT.marginal("x", "z").conditional("x")
    assert fork.independent("y", "z", given="x")
    assert not fork.independent("y", "z")
    assert not Table([[1 - 1e-20, 0], [0, 1e-20]], ["a", "b"]).independent("a", "b")


def test_a_table_from_data():
    table = Table.from_data(pd.DataFrame({"sky": ["sun", "rain", "sun", "sun"], "wet": [False, True, True, False]}))
    assert table.variables == {"sky": ("rain", "sun"), "wet": (False, True)}
    assert table.given(wet=True).probability(sky="rain") == 0.5
    assert repr(table).splitlines()[:2] == ["sky   wet    P(sky, wet)", "rain  False  0"]


def test_vectors():
    assert ulam.kl([0.3 + 1e-9, 0.7 - 1e-9], [0.3, 0.7]) == pytest.approx(2.38095e-18, rel=1e-5, abs=0)
    assert ulam.kl([0.5, 0.5], [1, 0]) == ulam.cross_entropy([0.5, 0.5], [1, 0]) == np.inf
    assert ulam.kl([1, 0], [0.5, 0.5], base=2) == ulam.cross_entropy([1, 0], [0.5, 0.5], base=2) == pytest.approx(1)
    assert ulam.entropy([1 - 1e-20, 1e-20]) == pytest.approx(1e-20 * (1 + np.log(1e20)), rel=1e-12, abs=0)
    assert ulam.kl(pd.Series({"a": 0.2, "b": 0.8}), pd.Series({"b": 0.8, "a": 0.2})) == 0


@pytest.mark.parametrize(
    "law",
    [
        stats.norm(1e6, 1e-3),
        stats.cauchy(),
        stats.gamma(0.3),
        stats.gamma(0.01),
        stats.beta(0.3, 0.3),
        stats.vonmises(2),
        stats.triang(0.3),
        stats.laplace(),
        stats.pareto(0.5),
        stats.binom(40, 0.2),
        stats.poisson(5),
        stats.Normal(mu=1, sigma=2),
        stats.rv_discrete(values=([0.5, 7], [0.2, 0.8])),
    ],
)
def test_the_entropy_of_scipy_s_laws(law):
    assert ulam.entropy(law) == pytest.approx(law.entropy(), rel=1e-7)


@pytest.mark.parametrize(
    ("p", "q", "truth"),
    [
        (stats.norm(1, 2), stats.norm(0, 3), np.log(1.5) + 5 / 18 - 0.5),
        (stats.norm(1e-6), stats.norm(), 5e-13),
        (stats.norm(300), stats.norm(), 45_000),
        (stats.norm(), stats.laplace(), np.log(2) + np.sqrt(2 / np.pi) - GAUSSIAN),
        (stats.norm(), stats.laplace(0, 0.01), np.log(0.02) + 100 * np.sqrt(2 / np.pi) - GAUSSIAN),
        (stats.vonmises(2), stats.vonmises(1), np.log(special.i0(1) / special.i0(2)) + special.i1(2) / special.i0(2)),
        (stats.cauchy(0, 1), stats.cauchy(3, 2), np.log(18 / 8)),
        (stats.cauchy(), stats.norm(), np.inf),
        (stats.t(2), stats.norm(), np.inf),
        (stats.uniform(), stats.uniform(-1, 4), np.log(4)),
        (stats.norm(50), stats.expon(), np.inf),
        (stats.expon(), stats.norm(), np.log(2 * np.pi) / 2),
        (stats.poisson(3), stats.poisson(500), 3 * np.log(3 / 500) + 497),
        (stats.poisson(1), stats.binom(40, 0.1), np.inf),
        (stats.multivariate_normal([0, 1e-9]), stats.multivariate_normal([0, 0], [1 + 2**-30, 1]), 5e-19 + 2**-62),
        (
            stats.multivariate_normal([1, 0], [[1, 0.6], [0.6, 1]]),
            stats.multivariate_normal([0, 0], 4),
            (3 / 4 - 2 + np.log(25)) / 2,
        ),
    ],
)
def test_the_divergence_of_two_laws(p, q, truth):
    assert ulam.kl(p, q) == pytest.approx(truth, rel=1e-7, abs=0)


def test_laws_of_ulam_s_own():
    gamma, die = (
        ulam.Distribution(lambda x: np.log(x) - x, ulam.positive()),
        ulam.Distribution(lambda k: 0.0 * k, ulam.integers(6)),
    )
    assert ulam.entropy(gamma) == pytest.approx(1 + np.euler_gamma)
    assert ulam.cross_entropy(gamma, stats.expon()) == pytest.approx(2)
    assert ulam.kl(die, stats.randint(0, 12)) == pytest.approx(np.log(2))


def test_draws():
    narrow, wide = (ulam.sample(lambda x, s=s: -x @ x / (2 * s * s), ulam.real(2), rng=1) for s in (1.0, 2.0))
    assert_right(ulam.entropy(narrow), 2 * GAUSSIAN, 0.05)
    for q in (wide, stats.multivariate_normal([0, 0], 4)):
        assert_right(ulam.kl(narrow, q), 2 * np.log(2) - 0.75, 0.05)
        assert_right(ulam.cross_entropy(narrow, q, base=2), (np.log(8 * np.pi) + 0.25) / np.log(2), 0.05)


ENTROPIES = {
    "die": (lambda rng: rng.integers(6, size=200), np.log(6)),
    "poisson": (lambda rng: rng.poisson(20, 500), stats.poisson(20).entropy()),
    "many letters": (lambda rng: rng.integers(200, size=1000).astype(str), np.log(200)),
    "rounded": (lambda rng: rng.normal(size=5000).round(1), GAUSSIAN),
    "cauchy": (lambda rng: rng.standard_cauchy(1000), np.log(4 * np.pi)),
    "tilted": (lambda rng: rng.normal(size=(1500, 4)) @ np.tril(np.ones((4, 4))) * [1e-6, 1, 1, 1e6], 4 * GAUSSIAN),
    "exponentials": (lambda rng: rng.exponential(size=(2000, 2)), 2),
}
DIVERGENCES = {
    "coins": (
        lambda rng: (rng.random(500) < 0.3, rng.random(800) < 0.6),
        special.rel_entr([0.3, 0.7], [0.6, 0.4]).sum(),
    ),
    "alike": (lambda rng: rng.integers(20, size=(2, 400)), 0),
    "normals": (lambda rng: (rng.normal(size=1000), rng.normal(1, 2, 1500)), np.log(2) - 0.25),
    "heavy": (lambda rng: (rng.standard_cauchy((1500, 2)), 2 * rng.standard_cauchy((1500, 2))), 2 * np.log(9 / 8)),
    "shifted": (lambda rng: (rng.normal(size=(1500, 3)), rng.normal(0.4, 1, (1500, 3))), 0.24),
}


@pytest.mark.parametrize("name", [*ENTROPIES, *DIVERGENCES])
def test_estimates_from_samples_have_errors_that_hold(name):
    (draw, truth), rng = (ENTROPIES | DIVERGENCES)[name], np.random.default_rng(1)
    found = [ulam.estimate_entropy(draw(rng)) if name in ENTROPIES else ulam.estimate_kl(*draw(rng)) for _ in range(25)]
    misses = np.array([(each.value - truth) / each.error for each in found])
    assert abs(misses).max() < 4.5
    assert 0.4 < np.sqrt(np.mean(misses**2)) < 1.5, misses


def test_too_few_samples_are_reported():
    rng = np.random.default_rng(0)
    with pytest.warns(ulam.ReliabilityWarning, match="only once"):
        ulam.estimate_entropy(rng.integers(10**4, size=500))
    with pytest.warns(ulam.ReliabilityWarning, match="infinite"):
        ulam.estimate_kl(rng.integers(5, size=500), rng.integers(4, size=500))
    with pytest.warns(ulam.ReliabilityWarning, match="infinite"):
        ulam.estimate_kl(rng.normal(size=500), rng.random(500))
    with pytest.warns(ulam.ReliabilityWarning, match="may be larger"):
        ulam.estimate_kl(rng.normal(0, 2, 2000), rng.normal(size=2000))


def test_the_empirical_distribution():
    cdf = ulam.ECDF([2, 1, 2, 5])
    assert (cdf(2), cdf([-np.inf, 1.5, 5]).tolist()) == (0.75, [0, 0.25, 1])
    assert cdf.band(0.95).half_width == pytest.approx(0.6790507579)
    assert cdf.standard_error(2) == pytest.approx(np.sqrt(3 / 64))
    assert cdf.quantile([0, 0.25, 0.26, 0.75, 1]).tolist() == [1, 1, 2, 2, 5]
    weighted = ulam.ECDF([2, 1, 2, 5, -7], [1, 3, 1, 5, 0])
    assert (weighted(2), weighted.quantile(0), weighted.size) == (0.5, 1, pytest.approx(100 / 36))
    counts = np.unique(weighted.sample(10_000, rng=1), return_counts=True)[1]
    assert stats.chisquare(counts, [3000, 2000, 5000]).pvalue > 1e-6


def test_the_band_holds_the_whole_function():
    bands = [ulam.ECDF(row).band(0.9) for row in np.random.default_rng(0).random((2000, 50))]
    held = [(band.lower <= band.x.clip(0)).all() and (np.r_[band.x[1:], 1] <= band.upper).all() for band in bands]
    assert 0.89 < np.mean(held) < 0.95


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ulam.entropy([0.25, 0.25]), "sums to 0.5"),
        (lambda: ulam.entropy([1.5, -0.5]), "-0.5"),
        (lambda: ulam.entropy([1], base=1), "base"),
        (lambda: ulam.entropy(stats.gamma), "valid parameters"),
        (lambda: ulam.entropy(stats.zipf(2)), "at most"),
        (lambda: ulam.information(2), "from 0 to 1"),
        (lambda: ulam.kl([1], [0.5, 0.5]), "same outcomes"),
        (lambda: ulam.kl(stats.norm(), [1]), "one kind"),
        (lambda: ulam.kl(stats.poisson(1), stats.norm()), "one of each"),
        (lambda: ulam.entropy(JOINT.conditional("x")), "conditional on"),
        (lambda: ulam.estimate_entropy(np.repeat(np.random.default_rng(0).normal(size=99), 3)), "ties"),
        (lambda: ulam.estimate_entropy([1.5, np.nan, 2]), "row 1"),
        (lambda: ulam.estimate_entropy(np.random.default_rng(0).normal(size=(99, 1)) * [1, 2]), "follows from"),
        (lambda: Table([0.5, 0.5], ["a", "b"]), "each of the 1 axes"),
        (lambda: Table([[0.5, 0.5], [0.2, 0.7]], ["a", "b"], conditions="a"), "given {'a': 1}"),
        (lambda: DICE.given(a=7), "not 7"),
        (lambda: DICE.marginal("c"), "'c'"),
        (lambda: DICE * DICE, "Only one"),
        (lambda: JOINT.marginal("x", "y").conditional("x") * JOINT.marginal("x", "y").conditional("y"), "on the other"),
        (lambda: Table([[1, 0], [0, 0]], ["a", "b"]).given(a=1), "probability 0"),
        (lambda: Table.from_data({"a": [1, None]}), "missing in row 1"),
        (lambda: ulam.ECDF([1, np.nan]), "position 1"),
        (lambda: ulam.ECDF([]), "list of numbers"),
        (lambda: ulam.ECDF([1, 2], [1]), "weights must be 2"),
        (lambda: ulam.ECDF([1, 2]).quantile(1.5), "from 0 to 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ulam.InputError, match=message):
        call()

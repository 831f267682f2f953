import subprocess
import sys
from fractions import Fraction

import chains
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import ulam
from ulam import MarkovChain
from ulam.markov import dissection, walks

MARKET = np.array([[0.9, 0.075, 0.025], [0.15, 0.8, 0.05], [0.25, 0.25, 0.5]])
NAMES = ["bull", "bear", "flat"]
FORMS = pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.coo_matrix])


def assert_digits(found, truth, rtol=1e-12):
    np.testing.assert_allclose(found, truth, rtol=rtol, atol=1e-300)


@FORMS
def test_markets(form):
    chain = MarkovChain(form(MARKET), NAMES)
    assert_digits(chain.distribution([0.3, 0.4, 0.3], 1), [0.405, 0.4175, 0.1775])
    assert_digits(chain.distribution({"bear": 1}, 7), np.linalg.matrix_power(MARKET, 7)[1])
    for law in (chain.stationary(), chain.distribution("flat", 10**18)):
        assert_digits(law, [0.625, 0.3125, 0.0625])
    assert chain.path_probability(["bull", "bear", "bear", "flat"]) == pytest.approx(0.075 * 0.8 * 0.05)
    assert (chain.is_reversible, chain.periods, chain.recurrent_classes) == (True, [1], [NAMES])
    assert_digits(chain.hitting_time("flat"), [*np.linalg.solve(np.eye(2) - MARKET[:2, :2], [1, 1]), 0])


def test_two_steps_and_fractions():
    assert MarkovChain([[0.3, 0.7], [0.9, 0.1]]).distribution(0, 2)[0] == pytest.approx(0.72)
    assert_digits(MarkovChain([[Fraction(1, 3), Fraction(2, 3)], [1, 0]]).stationary(), [0.6, 0.4])
    frame = pd.DataFrame(MARKET, NAMES, NAMES)[NAMES[::-1]]
    assert_digits(MarkovChain(frame).matrix, MARKET)


@FORMS
def test_a_link_below_rounding(form):
    e = 1e-17
    chain = MarkovChain(form([[0.5, 0.5, 0, 0], [0.5, 0.5 - e, e, 0], [0, 3 * e, 0.5 - 3 * e, 0.5], [0, 0, 0.5, 0.5]]))
    assert_digits(chain.stationary(), np.array([3, 3, 1, 1]) / 8)
    assert_digits(chain.hitting_time(2)[:2], 2 / e)
    assert chain.mixing_time(0.25) == pytest.approx(np.log(3) / (2 * e), rel=1e-9)


@FORMS
@pytest.mark.parametrize("spare", [0, 300])
def test_classes(form, spare):
    """The spare states lead to state 0, and make the chain large enough to be worked on as a sparse one."""
    matrix = np.zeros((6 + spare,) * 2)
    matrix[0, [0, 1, 3]] = 0.5, 0.2, 0.3
    matrix[[1, 2, 3, 4, 5], [2, 1, 4, 5, 3]] = matrix[6:, 0] = 1
    chain = MarkovChain(form(matrix))
    assert (chain.recurrent_classes, chain.periods) == ([[1, 2], [3, 4, 5]], [2, 3])
    assert (chain.transient_states, chain.reachable(3)) == ([0, *range(6, 6 + spare)], [3, 4, 5])
    assert_digits(chain.hitting_probability([1, 2])[:6], [0.4, 1, 1, 0, 0, 0])
    assert chain.hitting_time(1)[:6].tolist() == [np.inf, 0, 1, np.inf, np.inf, np.inf]
    assert_digits(chain.hitting_time({1, 5})[:6], [3.2, 0, 1, 2, 1, 0])
    assert_digits(chain.stationary_distributions()[:, :6], [[0, 0.5, 0.5, 0, 0, 0], [0, 0, 0, 1 / 3, 1 / 3, 1 / 3]])
    assert (chain.mixing_time(), chain.is_reversible) == (np.inf, False)
    with pytest.raises(ulam.InputError, match=r"\[1, 2\] and \[3, 4, 5\]"):
        chain.stationary()


def test_a_dense_chain_in_blocks_keeps_every_digit():
    matrix, law = chains.nearly_apart(500, 4, np.random.default_rng(0))
    assert_digits(MarkovChain(matrix).stationary(), law)


def test_a_grid_with_a_deep_valley_keeps_every_digit():
    matrix, law = chains.whirling_grid(70, np.random.default_rng(0), 1e-3 ** (35 - abs(np.arange(69) - 34)))
    assert_digits(MarkovChain(matrix).stationary(), law)
    assert law.min() < 1e-100


def test_a_chain_too_wide_to_eliminate_is_iterated(monkeypatch):
    matrix, law = chains.random_graph(3000, np.random.default_rng(0))
    exact = MarkovChain(matrix).hitting_time([0, 1])
    assert_digits(MarkovChain(matrix).stationary(), law)
    monkeypatch.setattr(dissection, "_WIDEST", 50)
    assert_digits(MarkovChain(matrix).stationary(), law, 1e-8)
    assert_digits(MarkovChain(matrix).hitting_time([0, 1]), exact, 1e-8)
    linked = sparse.lil_array(sparse.block_diag([matrix, matrix]))
    linked[0, 3000], linked[3000, 0] = 1e-15, 3e-15
    with pytest.warns(ulam.ReliabilityWarning, match="too large to eliminate"):
        MarkovChain(linked).stationary()


def queue(count, up, jump=0.0):
    """It goes up by one, and down by one or, with `jump`, by two."""
    matrix = sparse.diags_array([up, 1 - up - jump, jump], offsets=[1, -1, -2], shape=(count, count))
    return sparse.csr_array(matrix + sparse.diags_array(np.maximum(0, 1 - matrix.sum(axis=1))))


@pytest.mark.parametrize("count", [200, 5000])
@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("jump", [0, 0.3])
def test_a_law_that_spans_more_than_floats_do(count, is_reversed, jump):
    order = np.arange(count)[:: -1 if is_reversed else 1]
    law = MarkovChain(queue(count, 0.005, jump)[order][:, order]).stationary()[order]
    ratio = min(root for root in np.roots([jump, 0.995, -0.005]) if root > 0)
    assert_digits(law[6:100] / law[5:99], ratio)
    assert (law.sum(), law[-1]) == (pytest.approx(1), 0)


@pytest.mark.parametrize("count", [200, 2000])
def test_two_wells_with_a_valley_too_deep_for_floats(count):
    ups = np.where(np.arange(count - 1) < count // 2, 1e-5, 0.5)
    matrix = np.diag(ups, 1) + np.diag(ups[::-1], -1)
    law = MarkovChain(matrix + np.diag(1 - matrix.sum(axis=1))).stationary()
    assert_digits(law, law[::-1])
    assert_digits(law[0], (1 - 2e-5) / 2)


def test_ruin_keeps_its_tiny_chances():
    wins, ratio = np.arange(601), 0.7 / 0.3
    matrix = sparse.lil_array(queue(601, 0.3))
    matrix[[0, 600]], matrix[0, 0], matrix[600, 600] = 0, 1, 1
    assert_digits(MarkovChain(matrix).hitting_probability(600), (ratio**wins - 1) / (ratio**600 - 1))


def test_a_hub_and_many_parts():
    count = 4000
    chain = MarkovChain(
        sparse.csr_array(
            (np.full(2 * count, 0.5), (np.tile(np.arange(count), 2), np.r_[1:count, 0, np.zeros(count, int)]))
        )
    )
    assert_digits(chain.stationary()[:900], 0.5 ** np.arange(1, 901))


def test_mixing_time_is_the_first_step_within_the_tolerance():
    chain = MarkovChain(MARKET)
    for tolerance in (0.95, 0.6, 0.25, 1e-6):
        distances = [
            abs(np.linalg.matrix_power(MARKET, t) - chain.stationary()).sum(axis=1).max() / 2 for t in range(80)
        ]
        assert chain.mixing_time(tolerance) == np.argmax(np.array(distances) <= tolerance)
    assert MarkovChain([[0, 1], [1, 0]]).mixing_time() == np.inf


@FORMS
def test_metropolize(form):
    proposal, target = np.random.default_rng(0).dirichlet(np.ones(5), 5), np.array([1, 2, 0, 4, 1e-200])
    chain = MarkovChain(form(proposal)).metropolize(target)
    assert_digits(chain.stationary(), target / 7)
    assert chain.is_reversible
    assert not MarkovChain(proposal).is_reversible
    assert chain.path_probability([3, 0]) == pytest.approx(min(proposal[3, 0], proposal[0, 3] / 4))


def test_alias_tables_hold_the_matrix():
    matrix = np.random.default_rng(0).dirichlet(np.full(40, 0.1), 40)
    matrix[0], matrix[1] = 1 / 40, np.arange(40) == 3
    (cells, _, owners), rebuilt = walks.aliases_of(matrix), np.zeros((40, 40))
    kept = (cells[:, 0] + 1.0) / 2.0**64
    for column, share in ((1, kept), (2, 1 - kept)):
        np.add.at(
            rebuilt, (owners, owners[cells[:, column] & np.uint64(2**32 - 1)]), share / np.bincount(owners)[owners]
        )
    assert abs(rebuilt - matrix).max() < 1e-12


@pytest.mark.parametrize("steps", [50_000, 500_000])
def test_simulation_follows_the_matrix_and_fit_recovers_it(steps):
    chain = MarkovChain(MARKET, NAMES)
    path = chain.simulate(steps, "flat", rng=1)
    assert (len(path), path[0]) == (steps + 1, "flat")
    assert np.array_equal(path, chain.simulate(steps, "flat", rng=1))
    fitted = MarkovChain.fit(path, NAMES)
    totals = fitted.counts.sum(axis=1, keepdims=True)

    def p_value(matrix):
        return stats.chisquare(fitted.counts.ravel(), (totals * matrix).ravel(), ddof=2).pvalue

    assert p_value(MARKET) > 1e-6 > p_value(0.97 * MARKET + 0.01)
    assert np.allclose(fitted.errors, np.sqrt(MARKET * (1 - MARKET) / totals), rtol=0.1)


def test_long_walks_that_seldom_or_never_come_back():
    count = 40_000
    ring = sparse.csr_array((np.ones(count), (np.arange(count), np.r_[1:count, 1])))
    for steps in (250_000, 2_000_000):
        assert np.array_equal(MarkovChain(ring).simulate(steps, 0, rng=1)[1:], np.arange(steps) % (count - 1) + 1)
    sticky = MarkovChain([[1 - 1e-4, 1e-4], [3e-4, 1 - 3e-4]])
    fitted = MarkovChain.fit(sticky.simulate(10**7, 1, rng=1))
    assert (abs(fitted.matrix - sticky.matrix) < 4.5 * fitted.errors).all()


def test_fit_takes_sequences_as_people_have_them():
    assert MarkovChain.fit("AABBA").counts.tolist() == [[1, 1], [1, 1]]
    assert MarkovChain.fit([[2, 1, 1], [], [1, None, 2, 2, 1]]).counts.tolist() == [[1, 0], [2, 1]]
    with pytest.warns(ulam.ReliabilityWarning, match="'end'"):
        assert MarkovChain.fit(pd.Series(["a", "a", "end"])).hitting_time("end").tolist() == [2, 0]


def test_a_small_chain_needs_no_jax():
    code = "import sys, ulam; c = ulam.MarkovChain([[.5, .5], [1, 0]]); c.stationary(); c.simulate(9, 0)"
    code += "; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_typed_thirds_are_thirds():
    for third in (0.3333, 0.33):
        assert_digits(MarkovChain([[third] * 3, [0, 1, 0], [0, 0, 1]]).matrix[0], 1 / 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MarkovChain([[0.5, 0.5], [0.5, 0.4]], "ab"), r"row 1 \(from state 'b'\) sums to 0.9"),
        (lambda: MarkovChain(MARKET.T), "transpose"),
        (lambda: MarkovChain(sparse.csr_array([[1.0, 0], [0, 0]])), "absorbing"),
        (lambda: MarkovChain([[1.5, -0.5], [0, 1]]), "from state 0 to state 1 is -0.5"),
        (lambda: MarkovChain([[np.nan, 1], [0, 1]]), "is nan"),
        (lambda: MarkovChain(MARKET[:2]), "square"),
        (lambda: MarkovChain(MARKET, "aab"), "3 different labels"),
        (lambda: MarkovChain(MARKET, NAMES).hitting_time("boom"), "no state 'boom'"),
        (lambda: MarkovChain(MARKET).distribution([0.5, 0.5], 1), "each of the 3 states"),
        (lambda: MarkovChain(MARKET).distribution(0, -1), "steps must be"),
        (lambda: MarkovChain(MARKET).simulate(10**12, 0), "at most"),
        (lambda: MarkovChain.fit([[1], [2]]), "at least one move"),
        (lambda: MarkovChain.fit("abc", "ab"), "'c'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ulam.InputError, match=message):
        call()

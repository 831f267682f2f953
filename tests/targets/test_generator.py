"""A traced `rng` must draw from the laws that NumPy's does."""

import numpy as np
import pytest
from scipy import stats

import ulam
from ulam.core.space import Space
from ulam.engine import Batched, random
from ulam.targets.proposal import Proposal

COUNT = 100_000

# Each takes x = 3, so that its parameters are traced too.
DRAWS = {
    "normal": lambda rng, x: rng.normal(x, [1, 2, 3]).sum() * rng.standard_normal(),
    "uniform": lambda rng, x: rng.uniform(-1, x) + rng.random((2, 2)).prod(),
    "exponential": lambda rng, x: rng.exponential(x) - rng.standard_exponential(2)[1],
    "gamma": lambda rng, x: rng.gamma(x, 2),
    "small gamma": lambda rng, x: np.log(rng.gamma([0.05, x / 6])).sum(),
    "beta": lambda rng, x: rng.beta(0.3, x),
    "t": lambda rng, x: rng.standard_t(x, size=2)[1],
    "others": lambda rng, x: rng.laplace(0, x) + rng.lognormal() + rng.chisquare(x) + rng.standard_cauchy() / 9,
    "dirichlet": lambda rng, x: rng.dirichlet([1, x, 0.5]) @ [0, 1, 2],
    "integers": lambda rng, x: rng.integers(5) + 10 * rng.integers(-2, 2, endpoint=True),
    "small poisson": lambda rng, x: rng.poisson([0, x, 9.9]) @ [1000, 1, 1],
    "poisson": lambda rng, x: rng.poisson(x + 7),
    "large poisson": lambda rng, x: rng.poisson(x * 1e6),
    "small binomial": lambda rng, x: rng.binomial(20, x / 10) + 100 * rng.binomial([0, 3, 3], [0.5, 0, 1]).sum(),
    "binomial": lambda rng, x: rng.binomial(40, x / 4),
    "large binomial": lambda rng, x: rng.binomial(10**6, x / 10),
    "choice": lambda rng, x: rng.choice([-1, 1]) * rng.choice([x, 5, 7, 9], p=[0.1, 0, 0.6, 0.3]) + 20 * rng.choice(3),
    "without replacement": lambda rng, x: rng.choice(4, 2, replace=False, p=[0.1, 0.2, 0.3, 0.4]) @ [1, 4],
    "permutation": lambda rng, x: rng.permutation(3) @ [1, 3, 9],
    "multivariate normal": lambda rng, x: rng.multivariate_normal([x, 0], [[1, 0.9], [0.9, 1]], size=2).prod(),
    "traced covariance": lambda rng, x: rng.multivariate_normal([0, 0], x * np.array([[1, -0.5], [-0.5, 1]])).prod(),
    "a branch on a draw": lambda rng, x: rng.normal() if rng.random() < 0.3 else x + rng.uniform(size=2).sum(),
}


def compiled(propose, count):
    proposal = Proposal(propose, None, Space(ulam.real()).plain())
    own = random.keys(np.random.default_rng(0), count), np.full((count, 1), 3.0)
    proposal.compile(own[0][:16], own[1][:16])
    assert proposal.reason == ""
    batched = Batched(lambda data, own: proposal.compiled(data, own[0], np.int64(7), own[1])[0], proposal.data, own)
    assert batched.reason == ""
    return batched(proposal.data, own)[:, 0]


@pytest.mark.parametrize("name", DRAWS)
def test_the_law_is_numpys(name):
    rng = np.random.default_rng(1)
    expected = [DRAWS[name](rng, 3.0) for _ in range(COUNT // 5)]
    assert stats.ks_2samp(compiled(DRAWS[name], COUNT), expected).pvalue > 1e-5


@pytest.mark.parametrize(
    ("draw", "law", "wrong"),
    [
        (lambda rng, x: rng.poisson(x + 7), stats.poisson(10), stats.poisson(10.03)),
        (lambda rng, x: rng.binomial(21, x / 6), stats.binom(21, 0.5), stats.binom(21, 0.501)),
        (lambda rng, x: rng.binomial(500, x / 500), stats.binom(500, 0.006), stats.binom(500, 0.00604)),
    ],
)
def test_counts_have_exact_chances(draw, law, wrong):
    cuts = np.unique(law.ppf(np.linspace(1e-4, 1 - 1e-4, 500)))
    counts = np.bincount(np.searchsorted(cuts, compiled(draw, 20 * COUNT)))
    right, off = (
        stats.chisquare(counts, np.diff([0, *each.cdf(cuts), 1]) * counts.sum()).pvalue for each in (law, wrong)
    )
    assert right > 1e-5 > off

"""Importance sampling: a Gaussian passes 5 once in 3.5 million draws, so draw from beyond 5 and weigh the draws."""

from scipy import stats

import ulam

proposal = stats.expon(loc=5, scale=1 / 5)
tail = ulam.integrate(stats.norm().pdf, ulam.interval(5, float("inf")), method=ulam.Importance(proposal), rng=1)
print(f"P(X > 5) = {tail} from {tail.evaluations:,} draws, and exactly {stats.norm.sf(5):.4e}")

# For draws of a whole density, the proposal needs the heavier tails.
draws = ulam.sample(lambda x: -(x**2) / 2, ulam.real(), method=ulam.Importance(stats.t(3)), rng=1)
print(draws)
print(f"E x² = {draws.expect(lambda x: x**2)}")

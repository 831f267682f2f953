"""Metropolis–Hastings turns any proposal into a chain that is in detailed balance with the target."""

import numpy as np

import ulam

# On three states it can be seen exactly: as much flows from i to j as from j to i.
proposal = ulam.MarkovChain([[0, 0.8, 0.2], [0.2, 0, 0.8], [0.8, 0.2, 0]])
chain = proposal.metropolize([1, 2, 5])
flow = chain.stationary()[:, None] * chain.matrix
print(f"Reversible: the proposal {proposal.is_reversible}, the chain {chain.is_reversible}")
print(f"The stationary law is {chain.stationary()}, and the flows are\n{flow.round(4)}\n")


# On the positive numbers, a step that multiplies is not symmetric, so log_q must say how.
def propose(rng, x):
    return x * np.exp(0.8 * rng.normal())


def log_q(to, origin):
    return -np.log(to) - np.log(to / origin) ** 2 / (2 * 0.8**2)


draws = ulam.sample(lambda x: 2 * np.log(x) - x, ulam.positive(), method=ulam.MetropolisHastings(propose, log_q), rng=1)
mean = draws.expect(lambda x: x)
print(f"The mean under x² e⁻ˣ is {mean}, and exactly 3")

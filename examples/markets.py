"""Bull, bear and flat markets as a Markov chain of weeks. It forgets where it began."""

import numpy as np
from matplotlib import pyplot

import ulam

market = ulam.MarkovChain([[0.9, 0.075, 0.025], [0.15, 0.8, 0.05], [0.25, 0.25, 0.5]], ["bull", "bear", "flat"])

for weeks in (1, 4, 16):
    print(f"{weeks:2} weeks after a bear market: {market.distribution('bear', weeks).round(3)}")
print(f"In the long run:              {market.stationary().round(3)}")
print(f"Mean weeks until a bull market: {market.hitting_time('bull').round(1)}")

bullish = np.mean(market.simulate(100_000, "bear", rng=1) == "bull")
print(f"Share of bull weeks in a simulation: {bullish:.3f}")

market.plot()
pyplot.show()

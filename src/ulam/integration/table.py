"""The chart for one dimension: the inverse distribution function of the integrand's own size.

Weights are then bounded whatever its peaks, poles and tails, and constant for a single function of one sign.
"""

from typing import Any, NamedTuple

import numpy as np

from ulam.core.space import Point, Space
from ulam.exact.inverse import Table
from ulam.exact.survey import line_of, survey
from ulam.integration.faults import blame
from ulam.integration.integrand import Integrand
from ulam.targets.terrain import Terrain


class Placed(NamedTuple):
    point: Point
    chart: Tabled

    def shift_for(self, log: np.ndarray) -> float:
        return float(self.chart.log_mass)

    def weights(self, values: Any, log: Any, shift: Any) -> Any:
        xp = values.__array_namespace__()
        size = xp.sum(abs(values) * self.chart.factors, axis=-1, keepdims=True)
        return xp.where(size == 0, 0.0, values / size) * xp.exp(self.chart.log_mass - shift)


class Tabled(NamedTuple):
    """It draws from the sum of the columns' sizes, each times its factor. The mass of that is e to the `log_mass`."""

    table: Table
    factors: Any
    log_mass: Any

    @property
    def size(self) -> int:
        return 1

    def place(self, space: Space, u: Any) -> Placed:
        return Placed(space.point(self.table.quantiles(u[..., 0])[..., None]), self)


def fit(integrand: Integrand, log_sizes: np.ndarray, tolerance: float) -> tuple[Tabled, np.ndarray, float]:
    """Also the range of each column's weights, and the relative error. `log_sizes` are guesses at their integrals."""
    space = integrand.space
    for _ in range(4):
        log_sizes = np.where(np.isfinite(log_sizes), log_sizes, np.nan_to_num(log_sizes.max(), neginf=0))
        log_factors = np.maximum(log_sizes.min() - log_sizes, -600)

        def heights(x: np.ndarray, log_factors: np.ndarray = log_factors) -> np.ndarray:
            levels = integrand.levels(space.point(x)) + log_factors
            return levels if levels.shape[1] == 1 else np.logaddexp.reduce(levels, axis=1, keepdims=True)

        name = integrand.name if integrand.function is None else f"|{integrand.name}|"
        law = survey(line_of(Terrain(name, space, heights, integrand.means)))
        middles = space.point(np.clip(law.panels.low + law.panels.half, *law.trusted)[:, None])
        if len(log_sizes) == 1:
            break
        levels = integrand.levels(middles)
        shares = levels - np.logaddexp.reduce(levels + log_factors, axis=1, keepdims=True)
        found = np.logaddexp.reduce(np.nan_to_num(shares, nan=-np.inf) + law.panels.log_masses()[:, None], axis=0)
        # A column with far less than its share of the points would have a rare event for its integral.
        is_fair = np.ptp((found + log_factors)[found > -1e300]) < 4
        log_sizes = np.where(found > -1e300, found, -np.inf)
        if is_fair:
            break
    integrand.problems |= {problem.kind: problem for problem in law.problems(tolerance / 10)}
    if law.undefined_at is not None:
        blame(integrand, space.point(np.array([law.undefined_at])))
    chart, (values, log) = (
        Tabled(law.table._replace(limits=np.array(law.trusted)), np.exp(log_factors), np.float64(law.log_z)),
        integrand(middles),
    )
    weights = np.nan_to_num(Placed(middles, chart).weights(values, log, 0.0 if log is None else chart.log_mass))
    weights = weights[(law.panels.log_masses() > law.log_z - 35) & weights.any(axis=1)]
    return chart, np.ptp(weights, axis=0) if len(weights) else np.zeros(1), law.error + 1e-12 + 1e-15 * abs(law.log_z)

"""Choose what of a run to draw, so that a figure stays readable however many parameters there are."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from ulam.core.errors import InputError
from ulam.independent.given import Given
from ulam.independent.methods import Rejection
from ulam.io.report import Plate
from ulam.mcmc.kept import Kept
from ulam.plots import canvas
from ulam.plots import draws as plots
from ulam.runs.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ulam.targets.calls import Caller

_MOST = {"trace": 8, "rank": 8, "corner": 6, "intervals": 6}  # panels, unless the user names the parameters
_MOST_NAMED, _PROPOSALS = 12, 2000
_CAPTIONS = {
    "envelope": ("Envelope", "Proposals under the density are accepted, and those above it rejected."),
    "intervals": ("Intervals", "Where the draws of each parameter lie."),
    "trace": ("Traces", "The chains should overlap, with no drift and no flat stretches."),
    "rank": ("Ranks", "A line far outside the grey is a chain that explored another region than the rest."),
    "corner": ("Pairs", "Narrow ridges and funnels slow a sampler. Divergences that gather show where it failed."),
}


def figure(result: Result, caller: Caller | None, kind: str | None, parameters: Any) -> Figure:
    kept = result.kept.unweighted
    kind = kind or ("envelope" if _has_envelope(result, caller) else "trace")
    if not isinstance(kind, str) or kind not in _CAPTIONS:
        raise InputError(f"kind must be one of {list(_CAPTIONS)}, but is {kind!r:.60}. Name parameters by parameters=.")
    if kind == "envelope":
        return _envelope(result, caller)
    groups = _named(kept, parameters)
    if kind == "intervals":
        return _intervals(kept, groups)
    rows = _chosen(result.kept, groups, _MOST[kind] if parameters is None else _MOST_NAMED)
    count = sum(map(len, groups.values()))
    title = f"{len(rows)} of {count:,} numbers: the first of each parameter, and those that mixed worst" * (
        len(rows) < count
    )
    table, labels = kept.unrolled[rows].astype(float), [kept.space.labels[k] for k in rows]
    if kind == "rank":
        return plots.ranks(table, labels, np.fmin(*result.kept.diagnostics[:2])[rows], title)
    diverging = kept.stats.get("diverging", np.zeros(table.shape[1:], bool))
    return (plots.traces if kind == "trace" else plots.corner)(table, labels, diverging, title)


def plates(result: Result, caller: Caller | None) -> Iterator[Plate]:
    """For a report."""
    count = len(result.kept.table)
    is_useful = {"envelope": _has_envelope(result, caller), "intervals": count > _MOST["trace"], "corner": count > 1}
    for kind, caption in _CAPTIONS.items():
        if is_useful.get(kind, True):
            with canvas.off_screen():
                drawn = figure(result, caller, kind, None)
            yield Plate(*caption, canvas.rendered(drawn))


def _named(kept: Kept, parameters: Any) -> dict[str, np.ndarray]:
    """The rows of each parameter, or of each number that is named, without those that its domain fixes."""
    space, groups = kept.space, {}
    is_listed = isinstance(parameters, Sequence) and not isinstance(parameters, str) and len(parameters)
    is_fixed = space.is_fixed
    for name in space.domains if parameters is None else parameters if is_listed else [parameters]:
        if isinstance(name, str) and name in space.rows:
            groups[name] = space.rows[name].start + np.flatnonzero(~is_fixed[space.rows[name]])
        elif isinstance(name, str) and name in space.labels:
            groups[name] = np.array([space.labels.index(name)])
        else:
            raise InputError(
                f"parameters must be among {list(space.domains)!r:.80}, or single numbers such as "
                f"{space.labels[-1]!r}, but has {name!r:.60}."
            )
    return groups


def _chosen(kept: Kept, groups: dict[str, np.ndarray], most: int) -> list[int]:
    """The worst two, and then the parameters' rows in turn, but for mirror images in a symmetric matrix."""
    rows, (bulk, _, r_hat) = np.concatenate(list(groups.values())), kept.diagnostics
    worst = rows[[bulk[rows].argmin(), r_hat[rows].argmax()]]
    in_turn = (row for turn in zip_longest(*groups.values()) for row in turn if row is not None)
    distinct: dict[Any, int] = {}
    for row in islice(chain(sorted(worst) if len(rows) > most else [], in_turn), 4 * most):
        distinct.setdefault(row if kept.space.whole else kept.table[row, :, :2].tobytes(), int(row))
    return sorted(list(distinct.values())[:most])


def _intervals(kept: Kept, groups: dict[str, np.ndarray]) -> Figure:
    arrays = {name: rows for name, rows in groups.items() if len(rows) > 1}
    singles = [rows[0] for rows in groups.values() if len(rows) == 1]
    # Single numbers seldom share their units, so beside arrays a few of them are left to the traces.
    shown = ({"": np.array(singles)} if len(singles) > _MOST["trace"] or not arrays else {}) | arrays
    panels, labels = {}, kept.space.labels
    for name, rows in islice(shown.items(), _MOST["intervals"]):
        rows = rows[canvas.evenly(len(rows), 5000)]
        quantiles = np.quantile(kept.unrolled[rows].astype(float), [0.05, 0.5, 0.95], axis=(1, 2))
        panels[name] = [labels[k] for k in rows], quantiles
    return plots.intervals(panels, f"{len(panels)} of {len(shown)} parameters" * (len(panels) < len(shown)))


def _has_envelope(result: Result, caller: Caller | None) -> bool:
    return isinstance(result.method, Rejection) and caller is not None and len(result.kept.table) == 1


def _envelope(result: Result, caller: Caller | None) -> Figure:
    """Rejected points are not kept, so this proposes afresh. Without a proposal, the law is its own envelope."""
    from ulam.targets.pointwise import Pointwise

    if not (_has_envelope(result, caller) and caller and isinstance(result.method, Rejection)):
        raise InputError(
            "An envelope needs the original draws of one variable by ulam.Rejection, not a copy or a file."
        )
    space, rng, log_z, draws = (
        caller.user.space,
        np.random.default_rng(0),
        result.findings["log_z"],
        result.kept.table.ravel(),
    )
    function = Pointwise(caller, is_opaque=True)
    given = None if result.method.proposal is None else Given(result.method.proposal, space)

    def heights(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (domain,), logs = space.domains.values(), np.full(len(x), -np.inf)
        is_inside = (x > domain.limits[0]) & (x < domain.limits[1])
        logs[is_inside] = function(space.point(x[is_inside, None]))[:, 0]
        cover = given.log_density(x[:, None]) + result.findings["log_bound"] if given else logs
        return np.nan_to_num(np.exp(logs - log_z), posinf=0), np.nan_to_num(np.exp(cover - log_z), posinf=0)

    with np.errstate(all="ignore"):
        x = given.draw(_PROPOSALS, rng)[:, 0] if given else draws[:_PROPOSALS]
        (density, cover), ends = heights(x), [*np.quantile(x, [0.03, 0.97]), *np.quantile(draws, [0.002, 0.998])]
        grid = np.linspace(min(ends), max(ends), 400)
        y = cover * rng.random(len(x))
        return plots.envelope(space.labels[0], np.array([grid, *heights(grid)]), np.array([x, y]), y < density)

"""Tell a true maximum from an edge, a pole, a kink or a ridge, and give the covariance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ulam.core.errors import Problem
from ulam.likelihood.climb import Region, Top, climb
from ulam.likelihood.surface import Surface

_FAR = 25  # A mapped coordinate this large puts its parameter within 1e-11 of an edge.
_ROUNDS = 6
_MOST_BY_SIMPLEX = 20  # coordinates


class Summit(NamedTuple):
    top: Top
    faults: dict[str, np.ndarray]  # the coordinates that have each kind of problem


def summit(surface: Surface, start: np.ndarray, region: Region, known: Sequence[Summit] = ()) -> Summit:
    """Climb; and if some coordinates get stuck, go on with the others. A sound, `known` top is not judged again."""
    is_open, path = np.ones(len(start), bool), []
    for _ in range(_ROUNDS):
        top = climb(surface, start, is_open, region)
        for earlier in known:
            gap = top.free - earlier.top.free
            if not earlier.faults and abs(top.value - earlier.top.value) + abs(gap @ top.information @ gap) < 1e-8:
                return earlier
        path += top.path
        faults = _faults(surface, top, path[0].free)
        is_sound = _sound(faults, len(start))
        has_settled = (is_open == is_sound).all()
        is_over = (top.has_arrived or has_settled) if is_open.all() else (top.has_arrived and has_settled)
        if is_over or "unbounded" in faults:
            break
        start, is_open = top.free, is_sound | has_settled
    if not (top.has_arrived or faults):
        faults["not_converged"] = np.ones(len(start), bool)
    return Summit(top._replace(path=path), faults)


def _sound(faults: dict[str, np.ndarray], size: int) -> np.ndarray:
    return ~np.any([np.zeros(size, bool), *faults.values()], axis=0)


def without_gradients(surface: Surface, found: Summit, region: Region) -> Summit:
    """A kink or a wall across the axes stops Newton's steps short. Nelder and Mead's simplex goes along it."""
    free, value = found.top.free, found.top.value
    if not found.faults or "unbounded" in found.faults or not 1 < len(free) <= _MOST_BY_SIMPLEX:
        return found
    for size in (0.3, 0.1, 0.03, 0.01):
        corners = free + size * np.vstack([0 * free, np.diag(np.where(surface.is_mapped | (free == 0), 1, abs(free)))])
        options = {"initial_simplex": corners, "xatol": np.inf, "fatol": 1e-11 * (1 + abs(value)), "adaptive": True}
        end = optimize.minimize(
            lambda z: -surface.value(z), free, method="Nelder-Mead", options=options | {"maxfev": 400 * len(free)}
        )
        free, gain, value = end.x, -end.fun - value, -end.fun
        if not gain > 1e-8 * (1 + abs(value)):
            break
    if not value > found.top.value + 1e-6 * (1 + abs(value)):
        return found
    further = summit(surface, free, region)
    return further._replace(top=further.top._replace(path=found.top.path + further.top.path))


def _fault_along(surface: Surface, top: Top, k: int, start: float) -> str:
    place, step, slack = top.free[k], surface.steps(top.free)[k], 1e-9 * (1 + abs(top.value))
    is_mapped, outward = surface.is_mapped[k], np.sign(place - start)

    def change(shift: float) -> float:
        return surface.value(top.free + shift * (np.arange(len(top.free)) == k)) - top.value

    hair = 1e-9 * max(abs(place), step)
    near = np.array([change(hair), change(-hair)])
    if top.value == np.inf:
        return "unbounded" * (not np.isnan(near).all())
    if (
        is_mapped
        and abs(place) > _FAR
        and change(-4 * np.sign(place)) < -1e-3
        and not -np.inf < change(np.sign(place)) < -slack
    ):
        return "unbounded"  # It was still rising when floats gave out.
    if is_mapped and abs(place) > 8 and not -np.inf < change(5 * outward) < -slack and change(-place) < -slack:
        return "boundary"
    # A smooth top falls 16 times as far in four times the distance, and a kink only 4 times.
    bend, wider = (change(factor * step) + change(-factor * step) for factor in (4, 16))
    if np.isinf(near).any() or (bend < -slack and wider > 8 * bend):
        # Beside a pole, even a hair's breadth costs much, and a hundred hairs not much more.
        is_pole = near.max() < -0.05 and max(change(100 * hair), change(-100 * hair)) > 5 * near.max()
        return "unbounded" if is_pole else "boundary" if np.isinf(near).any() else "not_smooth"
    return ""


def _faults(surface: Surface, top: Top, start: np.ndarray) -> dict[str, np.ndarray]:
    free, slack = top.free, 1e-9 * (1 + abs(top.value))
    kinds = np.array([_fault_along(surface, top, k, start[k]) for k in range(len(free))], object)
    if top.value > 1e100 and "unbounded" not in kinds:
        return {"unbounded": abs(free - start) >= abs(free - start).max()}

    def change(shift: np.ndarray) -> float:
        return surface.value(free + shift) - top.value

    if not kinds.any() and (drift := free - start).any():
        # As in a logistic regression whose classes can be told apart, the top may lie at infinity along no axis.
        drift = np.where(abs(drift) > 1e-3 * abs(drift).max(), drift, 0) if change(drift) < -slack else drift
        if change(drift) > -slack and change(10 * drift) > -slack > change(-drift):
            kinds[abs(drift) > 0.05 * abs(drift).max()] = "unbounded" if change(10 * drift) > 1 else "boundary"
    return {kind: kinds == kind for kind in dict.fromkeys(kinds) if kind}


def covariance(found: Summit, is_exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """In free coordinates, with the faulty ones held; and the directions `(size, count)` that the data leave open."""
    size = len(found.top.free)
    is_open = _sound(found.faults, size)
    information = found.top.information[np.ix_(is_open, is_open)]
    scale = np.sqrt(abs(information.diagonal()))
    scale[scale == 0] = 1
    bends, axes = np.linalg.eigh(information / np.outer(scale, scale))
    is_flat, directions = bends < (3e-14 if is_exact else 1e-7), np.zeros((size, len(bends)))
    directions[is_open] = axes / scale[:, None]
    flat = np.zeros((size, is_flat.sum()))
    flat[is_open] = np.where(abs(axes[:, is_flat]) > 1e-3, directions[is_open][:, is_flat], 0)
    return directions[:, ~is_flat] / bends[~is_flat] @ directions[:, ~is_flat].T, flat


_MESSAGES = {
    "unbounded": "The likelihood is unbounded: it grows without limit in {names}, as at {where}. There is no maximum. "
    "Fix or bound that parameter, or give it a prior.",
    "boundary": "The maximum lies on a boundary, or at infinity, in {names}: at {where}. There is no standard error "
    "there, and the others' hold only with it fixed. Use interval().",
    "not_smooth": "The likelihood has a kink in {names} at {where}, so there is no standard error, and the maximum may "
    "not be exact. Use interval().",
    "not_converged": "The climb stopped short of a maximum, at {where}. Pass a better init=, or rescale the space.",
    "not_identified": "The data cannot tell {names} apart: some change of them leaves the likelihood as it is. Fix or "
    "drop one, or centre data that lie far from 0.",
}


def problem(kind: str, names: list[str], where: str) -> Problem:
    return Problem(
        kind, _MESSAGES[kind].format(names=", ".join(names[:6]) + " and more" * (len(names) > 6), where=where)
    )

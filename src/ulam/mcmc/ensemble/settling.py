"""Run ever longer windows. After each, fit a new guide and give more turns to the moves that travelled furthest.

It stops once the chains mix within a window, and more tuning would cost more calls than it is likely to save.
"""

import numpy as np

from ulam.engine import Batched
from ulam.mcmc.ensemble import arms, guides
from ulam.mcmc.ensemble.chains import Chains, Memory
from ulam.mcmc.ensemble.moves import KINDS, Guide, Kind, Settings, log_guide
from ulam.mcmc.metropolis import Here
from ulam.mcmc.sampler import Chunk, Plan, generator_at, pooled, sources_for, spread_between
from ulam.stats.diagnostics import diagnose
from ulam.targets.density import Density

FIRST_SHARES = np.where(KINDS == Kind.FRESH, 0.6, 0.4 / (len(KINDS) - 1))
_FIRST_WINDOW, _MOST_WINDOWS, _MOST_OUTINGS = 12, 16, 2
_MOST_DRAWS, _MOST_IN_MEMORY = 8192, 1 << 20


def start(chains: Chains) -> Chains:
    chains = chains._replace(settling_since=chains.transitions, rounds=0)
    return _window(chains, pooled(chains, _FIRST_WINDOW + chains.size // 4, power=1))


def remember(chains: Chains, here: Here) -> Memory:
    """Keep some of the transitions that follow these chains, evenly over the whole run, in case it is tuned again."""
    memory, before = chains.memory, chains.transitions - chains.plan.end
    room = max(2, min(_MOST_DRAWS, _MOST_IN_MEMORY // chains.size) // len(chains.position))
    old, new = (1 << (made // room).bit_length() for made in (before, before + here.lp.shape[1]))
    draws, lp = (
        np.concatenate([kept[:, :: new // old], fresh[:, -before % new :: new]], axis=1)
        for kept, fresh in zip((memory.draws, memory.lp), here)
    )
    return memory._replace(draws=draws, lp=lp)


def tune_again(chains: Chains, length: int, walks_only: bool) -> Chains:
    """From the draws so far, and up to three more windows."""
    memory, old = chains.memory, chains.settings.guide
    seen = guides.evidence(memory.draws, memory.lp, memory.draws.reshape(-1, chains.size), memory.lp.ravel())
    guide = guides.fit(seen, old, generator_at(chains), not walks_only) or old
    chains = chains._replace(
        settings=Settings(guide, shares(memory.travel, walks_only, is_final=False)),
        plan=Plan(end=chains.transitions),
        settling_since=chains.transitions,
        rounds=_MOST_WINDOWS - 3,
    )
    return _window(chains, max(_FIRST_WINDOW, length))


def learn(density: Density, chains: Chains, window: Chunk, walks_only: bool) -> Chains:
    # Beyond so many effective draws a draw, a better guide is not worth looking for. A compiled density may well take
    # less time than its fit.
    good_enough = 0.12 if density.is_compiled else 0.5
    plan, old = chains.plan, chains.settings.guide
    skipped = plan.length // 3 if chains.rounds == 1 else 0  # The first window begins wherever the search ended.
    draws, lp = window.positions[:, skipped:], window.stats["lp"][:, skipped:]
    sources = sources_for(chains.strays(lp.max(axis=1), lp.max()))
    chains, draws, lp = (
        chains._replace(position=chains.position[sources], lp=chains.lp[sources]),
        draws[sources],
        lp[sources],
    )
    memory = _with_draws(chains.memory.with_points(window), draws, window)
    is_mixed = spread_between(np.dstack([draws, lp]) if np.ptp(lp) > 1e-9 else draws) < 1
    efficiency = _efficiency(draws) if is_mixed else 0.0

    flexible = not walks_only and (efficiency < good_enough or old.parts.count > 2 or chains.outings > 0)
    both = np.concatenate([chains.memory.draws, draws], axis=1) if is_mixed or chains.rounds > 4 else draws
    is_open = np.mean(window.stats["_value"] > lp.min() - 1e6) > 0.97
    guide = guides.fit(
        guides.evidence(both, lp, memory.points, memory.values)._replace(is_open=bool(is_open)),
        old,
        generator_at(chains),
        flexible,
    )
    if guide is None:  # Next to nothing was accepted.
        guide = guides.gaussian(chains.position[chains.lp.argmax()], old.parts.factor[0] / 4)

    worth = 0.3 if memory.reach > 1.1 * chains.memory.reach or guide.bends.count != old.bends.count else 0.1
    spent = (plan.end - chains.settling_since) * len(draws)
    is_enough = efficiency > good_enough or spent * efficiency > worth * chains.wanted
    # Behind a wall that has only now been opened out lies mass that the chains have yet to see.
    is_enough &= all(
        np.isfinite(new).sum() <= np.isfinite(was).sum() for new, was in zip(guide.edges[:2], old.edges[:2])
    )
    is_last = plan.end == plan.limit or (plan.limit < 0 and (is_enough or chains.rounds >= _MOST_WINDOWS))
    if is_last and plan.limit < 0 and not walks_only:
        may_go = chains.outings < _MOST_OUTINGS
        chains = chains._replace(arms=_arms(density, guide, draws, lp, arms.STICKY if may_go else arms.LOST))
        if len(chains.arms) and may_go:
            chains, is_last = _sent_out(density, chains), False
    settings = Settings(guide, shares(memory.travel, walks_only, is_last))
    chains = chains._replace(memory=memory, settings=settings, efficiency=efficiency)
    return _frozen(chains) if is_last else _window(chains, plan.length * 3 // 2)


def _arms(density: Density, guide: Guide, draws: np.ndarray, lp: np.ndarray, seldom: float) -> np.ndarray:
    def log_q(x: np.ndarray) -> np.ndarray:
        return density.kernel("guide", lambda: Batched(log_guide, guide, x, alone=np.inf))(guide, x)

    some = np.s_[:, :: -(-lp.size // _MOST_DRAWS)]
    return arms.uncovered(density, log_q, np.concatenate(draws[some]), lp[some].ravel(), seldom)


def _sent_out(density: Density, chains: Chains) -> Chains:
    """A third of the chains go to the arms, so that the next guide has their draws to go by."""
    position, sent = chains.position.copy(), max(1, len(chains.position) // 3)
    position[:sent] = chains.arms[np.arange(sent) % len(chains.arms)]
    return chains._replace(position=position, lp=density.values(position), outings=chains.outings + 1)


def _window(chains: Chains, length: int) -> Chains:
    plan = chains.plan
    if plan.limit >= 0 and (left := plan.limit - plan.end) < 2 * length:
        length = left
    return chains._replace(plan=plan.then("settle", length)) if length else _frozen(chains)


def _frozen(chains: Chains) -> Chains:
    memory = chains.memory
    memory = memory._replace(
        draws=memory.draws[:, :0], lp=memory.lp[:, :0], points=memory.points[:0], values=memory.values[:0]
    )
    return chains._replace(plan=chains.plan.then("", 0), memory=memory, undefined_at=chains.position[:0])


def _efficiency(draws: np.ndarray) -> float:
    bulk, tail, _ = diagnose(np.moveaxis(draws, 2, 0))
    return float(np.nan_to_num(np.minimum(bulk, 2 * tail)).min() / draws[..., 0].size)


def _reaches(travel: np.ndarray) -> np.ndarray:
    return travel[0] / (travel[1] + 8)  # A move that had few turns is not trusted to be as good as it seemed.


def shares(travel: np.ndarray, walks_only: bool, is_final: bool) -> np.ndarray:
    """Most turns go to the moves that travel furthest. The others keep a few, to get out of any corner."""
    allowed = (KINDS == Kind.WALK) | (not walks_only)
    reaches = (_reaches(travel) + 1e-100) * allowed
    doubt = (0.2 if is_final else 0.45) * max(0.1, 1 - reaches.max()) ** 2
    favoured, spare = (reaches / reaches.max()) ** 3, FIRST_SHARES**0.5 * allowed
    return (1 - doubt) * favoured / favoured.sum() + doubt * spare / spare.sum()


def travel_of(jumps: np.ndarray, chances: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """`(2, move)`: the squared distance that each covered, and its turns. The `jumps` are in deviations."""
    distances = np.nan_to_num(np.minimum(jumps**2, 16).mean(axis=2) / 2 * chances).ravel()
    return np.array([np.bincount(moves.ravel(), weights, len(KINDS)) for weights in (distances, None)])


def _with_draws(memory: Memory, draws: np.ndarray, window: Chunk) -> Memory:
    stats, offsets = window.stats, draws.reshape(-1, draws.shape[2]) - draws[0, 0]
    with np.errstate(all="ignore"):
        deviation = np.where(offsets.any(axis=0), offsets.std(axis=0), memory.deviation)
        travel = travel_of((stats["_point"] - stats["_origin"]) / deviation, stats["acceptance_rate"], stats["_move"])
    return memory._replace(
        draws=draws[:, :: -(-draws.size // _MOST_IN_MEMORY)],
        travel=memory.travel / 4 + travel,
        mean=draws[0, 0] + offsets.mean(axis=0),
        deviation=deviation,
        reach=float(_reaches(travel).max()),
    )

"""Find the mass and its scales from values of the density alone, in few calls, whatever the units.

First each chain sweeps its coordinates, which takes it into the nearest basin. Then Newton's steps take the best point
along the ridges that sweeps cannot follow. The last quadratic is the first guide.
"""

import numpy as np

from ulam.mcmc.ensemble import guides, quadratic, settling
from ulam.mcmc.ensemble.chains import Chains
from ulam.mcmc.ensemble.probes import CALLS_AN_AXIS, Newton
from ulam.mcmc.metropolis import Here
from ulam.mcmc.sampler import Chunk, generator_at, margin, noise, pooled
from ulam.targets.density import Density

STAGES = ("sweep", "cloud", "line")
_MOST_SWEEPS, _MOST_NEWTON_STEPS = 60, 60


def start(chains: Chains) -> Chains:
    length = CALLS_AN_AXIS * chains.size
    return chains._replace(plan=chains.plan.then("sweep", length)) if _fits(chains, length) else _begin_newton(chains)


def advance(density: Density, chains: Chains) -> tuple[Chains, Chunk]:
    """One call a chain, which counts as a transition."""
    turn, here = chains.transitions - chains.plan.start, Here(chains.position, chains.lp)
    if chains.plan.stage == "sweep":
        rng = generator_at(chains)
        values = density.values(points := chains.sweep.ask(here, turn, rng))
        sweep, here = chains.sweep.tell(here, Here(points, values), turn, rng)
        chains = chains._replace(sweep=sweep, position=here.position, lp=here.lp)
    else:
        values = density.values(points := chains.newton.points[:, turn])
    stats = {"lp": here.lp, "acceptance_rate": np.zeros(len(values)), "_point": points, "_value": values}
    chunk = Chunk(here.position[:, None], {name: column[:, None] for name, column in stats.items()})
    return chains._replace(transitions=chains.transitions + 1), chunk


def learn(chains: Chains, window: Chunk) -> Chains:
    return {"sweep": _after_sweep, "cloud": _after_cloud, "line": _after_line}[chains.plan.stage](chains, window)


def _fits(chains: Chains, length: int) -> bool:
    """A warm-up of fixed length keeps a third of it for settling."""
    return chains.plan.limit < 0 or chains.plan.end + length <= chains.plan.limit * 2 // 3


def _after_sweep(chains: Chains, window: Chunk) -> Chains:
    size, sweep = chains.size, chains.sweep
    gains, deficits = chains.lp - window.stats["lp"][:, 0], chains.lp.max() - chains.lp
    in_the_race = deficits < 2 * gains + margin(size)
    is_rescaling = (abs(np.median(np.log(sweep.steps / sweep.before)[in_the_race], axis=0)) > 1).any()
    # Newton's steps take only the leader further. If that has arrived, a chain that is closing in on it, maybe in a
    # mode of its own, is given time. In too many dimensions for those steps, all climbing is done here.
    closing = in_the_race & (gains > noise(size)) & (deficits > margin(size) / 2)
    is_close = closing.mean() > 0.2 and gains[chains.lp.argmax()] < margin(size)
    is_climbing = size > quadratic.LARGEST and np.median(gains) > noise(size)
    chains = chains._replace(sweep=sweep._replace(before=sweep.steps))
    goes_on = chains.rounds < 2 or is_rescaling or is_close or is_climbing
    return start(chains) if goes_on and chains.rounds < _MOST_SWEEPS else _begin_newton(chains)


def _begin_newton(chains: Chains) -> Chains:
    best = int(chains.lp.argmax())
    steps = np.median(chains.sweep.steps[chains.lp >= chains.lp[best] - noise(chains.size)], axis=0)
    newton = Newton(chains.position[best], float(chains.lp[best]), np.diag(steps), chains.newton.points)
    chains = chains._replace(newton=newton, rounds=0)
    return _cloud(chains) if chains.size <= quadratic.LARGEST else _finish(chains)


def _cloud(chains: Chains) -> Chains:
    newton = chains.newton.cloud(generator_at(chains))
    length = newton.points.shape[1]
    if not _fits(chains, length + pooled(chains, 1, power=1) + 1) or chains.rounds >= 2 * _MOST_NEWTON_STEPS:
        return _finish(chains)
    return chains._replace(newton=newton, plan=chains.plan.then("cloud", length))


def _after_cloud(chains: Chains, window: Chunk) -> Chains:
    old, chains = chains.newton, chains._replace(memory=chains.memory.with_points(window))
    if (newton := old.line(window.stats["_value"])) is not None:
        return chains._replace(newton=newton, plan=chains.plan.then("line", newton.points.shape[1]))
    # Too many points fell beyond a wall.
    chains = chains._replace(newton=old._replace(factor=old.factor / 2.5, failures=old.failures + 1))
    return _cloud(chains) if old.failures < 2 else _finish(chains)


def _after_line(chains: Chains, window: Chunk) -> Chains:
    newton = chains.newton.moved(window.stats["_value"])
    is_climbing = newton.height - chains.newton.height > chains.size / 2 + noise(chains.size)
    goes_on = is_climbing or (newton.is_unsure and not newton.failures)
    return (_cloud if goes_on else _finish)(chains._replace(newton=newton))


def _finish(chains: Chains) -> Chains:
    newton = chains.newton
    strays = chains.strays(chains.lp, newton.height) & (chains.transitions > 0)
    chains = chains._replace(
        position=np.where(strays[:, None], newton.centre, chains.position),
        lp=np.where(strays, newton.height, chains.lp),
        settings=chains.settings._replace(guide=guides.gaussian(newton.centre, newton.factor)),
        memory=chains.memory._replace(mean=newton.centre, deviation=np.hypot.reduce(newton.factor, axis=1, initial=0)),
        newton=newton._replace(points=newton.points[:, :0]),
    )
    return settling.start(chains)

"""Random programs, which meet the fusion of loops and the sharing of memory in ways that no single rule does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from ulam.engine import Batched


def program(seed, n):
    """A function of scalars, vectors `(n,)` and matrices `(n, n)`, three of each, with loops and branches in it."""

    def block(rng, state, depth, differentiable):
        s, v, m = map(list, state)

        def pick(pool):
            return pool[rng.integers(len(pool))]

        def index():
            return jnp.floor(abs(lax.stop_gradient(pick(s))) * 7.3).astype(int) % n

        def nested(kind):
            seeds = rng.integers(2**32, size=2)

            def body(k, state):
                return block(np.random.default_rng(seeds[k]), state, depth + 1, differentiable)

            if kind == 0:
                return lax.cond(
                    pick(s) > 0.1,
                    lambda x: body(0, x),
                    (lambda x: x) if seeds[1] % 2 else (lambda x: body(1, x)),
                    (s, v, m),
                )
            count = 3 if differentiable or kind == 1 else index() % 4
            return lax.fori_loop(0, count, lambda k, x: body(0, x), (s, v, m))

        data = rng.integers(n, size=n)
        steps = [
            (s, lambda: jnp.sin(pick(s) + pick(v) @ pick(v) / n)),
            (s, lambda: pick(m).max() - pick(v)[index()]),
            (s, lambda: pick(s)),
            (v, lambda: pick(v)),
            (v, lambda: jnp.tanh(pick(v) * pick(s) + pick(v)[::-1])),
            (v, lambda: pick(m) @ pick(v) / n),
            (v, lambda: pick(v) @ pick(m) / n),
            (v, lambda: pick(m)[index()] / (2 + pick(s) ** 2)),
            (v, lambda: pick(v).at[index()].set(pick(s))),
            (v, lambda: pick(v).at[data].add(pick(v)) / 2),
            (v, lambda: pick(v)[data] - jnp.roll(pick(v), 1)),
            (v, lambda: jnp.cumsum(pick(v)) / n + jnp.diagonal(pick(m))),
            (v, lambda: jax.nn.logsumexp(pick(m), axis=rng.integers(2)) / n),
            (m, lambda: pick(m).T),
            (m, lambda: pick(m).at[index()].set(pick(v))),
            (m, lambda: pick(m).at[1:, 0].add(pick(v)[:-1])),
            (m, lambda: jnp.cos(pick(m) + pick(m).T * pick(v))),
            (m, lambda: pick(m) @ pick(m) / n),
            (m, lambda: jnp.outer(pick(v), pick(v)).ravel()[::-1].reshape(n, n) / 4),
        ]
        for _ in range(10 - 3 * depth):
            if depth < 2 and rng.random() < 0.25:
                s[:], v[:], m[:] = nested(rng.integers(3))
            else:
                pool, make = pick(steps)
                pool[rng.integers(3)] = make()
        return s, v, m

    def function(shared, own):
        def run(own):
            state = tuple([common, mine, mine / 2] for common, mine in zip(shared, own))
            return block(np.random.default_rng(seed), state, 0, differentiable=seed % 3 == 0)

        if seed % 3:
            return run(own)
        return jax.value_and_grad(lambda own: sum(jnp.sin(x).sum() for x in jax.tree.leaves(run(own))))(own)

    return function


@pytest.mark.parametrize("seed", range(48))
def test_random_program_agrees_with_xla(seed):
    n, width = (2, 3, 7, 35)[seed % 4], (2, 4, 8)[seed // 16 % 3]
    rng = np.random.default_rng(seed)
    shared, own = ([rng.normal(size=(*batch, *[n] * rank)) for rank in range(3)] for batch in ((), (11,)))
    lanes, xla = (Batched(program(seed, n), shared, own, engine=name, width=width) for name in ("lanes", "xla"))
    assert lanes.engine == "lanes", lanes.reason
    for got, wanted in zip(*(jax.tree.leaves(each(shared, own)) for each in (lanes, xla)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-8, atol=1e-8)

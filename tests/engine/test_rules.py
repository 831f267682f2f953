"""Every rule of the lane engine, against XLA, at every width, on ordinary and on special values."""

import operator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jax import lax
from jax.extend.random import threefry2x32_p

from ulam.engine import Batched, graph, subroutine
from ulam.engine.lanes.rules import RULES

BATCH = 11  # no multiple of any width
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 2.0, 0.5]
EXTREME = [*SPECIAL, 1e-100, -1e-100, 1e100, -1e100, 700.0, -700.0, 800.0, -800.0, 1e7, -2.5]


def f(*shape, odd=SPECIAL, dtype=np.float64):
    """Floats, of which some share is odd."""

    def make(rng, share):
        plain = rng.normal(size=(BATCH, *shape)) * 3
        return np.where(rng.random(plain.shape) < share, rng.choice(odd, plain.shape), plain).astype(dtype)

    return make


def i(*shape, low=-4, high=9, dtype=np.int64):
    return lambda rng, share: rng.integers(low, high, (BATCH, *shape)).astype(dtype)


def bits(dtype):
    info = np.iinfo(dtype)
    edges = np.array([info.min, info.max, 0, 1, 7, info.bits, info.bits - 1, max(info.min, -1)], dtype)
    return lambda rng, share: np.where(
        rng.random((BATCH, 9)) < 0.5 + share,
        rng.choice(edges, (BATCH, 9)),
        rng.integers(info.min, info.max, (BATCH, 9), dtype),
    )


def b(*shape):
    return i(*shape, low=0, high=2, dtype=bool)


def covariance(*shape, odd=(-50.0,)):
    """Positive definite matrices, of which some share is made indefinite."""

    def make(rng, share):
        a = rng.normal(size=(BATCH, *shape, shape[-1]))
        diagonal = np.where(rng.random(a.shape) < share, rng.choice(odd, a.shape), 3.0)
        return a @ a.swapaxes(-1, -2) + np.where(np.eye(shape[-1]), diagonal, 0)

    return make


x = f(9, odd=EXTREME)
UNARY = """neg abs sign sqrt rsqrt floor ceil is_finite exp exp2 expm1 log log1p logistic tanh sin cos tan asin acos
atan sinh cosh asinh acosh atanh cbrt erf erfc lgamma square stop_gradient"""
TYPES = [bool, np.int8, np.int32, np.uint32, np.int64, np.float32, np.float64]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
INTEGRAL = "add sub mul div rem max min bitwise_and bitwise_or bitwise_xor shift_left shift_right_logical"


def collatz(n):
    def step(state):
        n, count, seen = state
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), count + 1, seen.at[count % 5].add(n)

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0, jnp.zeros(5)))


def nested_loops(n, v):
    def outer(k, v):
        inner = partial(lax.fori_loop, 0, k, lambda j, v: v.at[j].multiply(0.5)[::-1])
        return lax.cond(v[0] > 0, inner, lambda v: v + k, v)

    return lax.fori_loop(0, n, outer, v)


def swapping(n, u, v):
    return lax.fori_loop(0, n, lambda k, s: (s[1].T, s[0] + s[1]), (u, v))


def solve(left, lower, transposed, unit):
    options = {"left_side": left, "lower": lower, "transpose_a": transposed, "unit_diagonal": unit}
    return lambda a, rhs: lax.linalg.triangular_solve(a, rhs if left else rhs.T, **options)


shifted = subroutine(lambda shift, v: (jnp.exp(v) + shift, v.sum()))

# Primitives that only newer versions of JAX have.
NEWER = {
    **{name: (getattr(lax, name, None), x) for name in ("one_minus_square", "log2", "sinpi", "cospi")},
    "fmuladd": (getattr(lax, "fmuladd", None), f(9), f(9), f(9)),
    "polynomial": (lambda v, c: lax.polynomial(v, [c, 2.0, -v]), f(9), f()),
}
ABSENT = {name for name in NEWER if not hasattr(lax, f"{name}_p")}

CASES = {
    **{name: (getattr(lax, name), x) for name in UNARY.split()},
    **{
        name: (getattr(lax, name), x, x)
        for name in [*COMPARISONS, *["add", "sub", "mul", "div", "rem", "max", "min", "pow", "atan2"]]
    },
    **{
        f"{name} {dtype.__name__}": (getattr(lax, name), bits(dtype), bits(dtype))
        for name in [*INTEGRAL.split(), "shift_right_arithmetic", "lt", "ge"]
        for dtype in (np.int64, np.uint32)
    },
    **{
        f"{name} int32": (getattr(lax, name), bits(np.int32))
        for name in ("neg", "abs", "sign", "bitwise_not", "population_count")
    },
    "booleans": (
        lambda p, q: [p & q, p | q, p ^ q, ~p, p == q, p < q, lax.max(p, q), lax.min(p, q), p @ q],
        b(9),
        b(9),
    ),
    "float32": (lambda u, v: [u * v, u / v, jnp.exp(u), jnp.maximum(u, 0.1)], *[f(9, dtype=np.float32)] * 2),
    "convert floats": (lambda v: [v.astype(t) for t in TYPES], x),
    "convert integers": (lambda v: [v.astype(t) for t in TYPES], bits(np.int64)),
    "convert unsigned": (lambda v: [v.astype(t) for t in TYPES], bits(np.uint32)),
    "convert booleans": (lambda v: [v.astype(t) for t in TYPES], b(9)),
    "bitcast": (lambda v: lax.bitcast_convert_type(v, np.int64), x),
    # At 0, JAX's versions differ between NaN and an infinity.
    "digamma": (lambda v: jnp.where(v == 0, jnp.isfinite(lax.digamma(v)), lax.digamma(v)), x),
    "identities": (lambda u, v: [jax.device_put(u), lax.optimization_barrier((u, v))], x, x),
    **{name: case for name, case in NEWER.items() if name not in ABSENT},
    "round": (lambda v: [lax.round(v, method) for method in lax.RoundingMethod], x),
    "clamp": (lambda v, top: lax.clamp(-1.0, v, top), x, f()),
    "powers": (lambda v: [v**-2, v**0, v**1, v**3, v**2.0, v**-1.0, v**0.5, 2.0**v], x),
    "integer exponent": (lax.pow, x, i(9)),
    "select": (
        lambda p, k, u, v: [jnp.where(p, u, v), lax.select_n(k, u, v, -u)],
        b(9),
        i(9, low=0, high=3, dtype=np.int32),
        x,
        x,
    ),
    "divide by a scalar": (operator.truediv, x, f()),
    "threefry": (lambda *words: threefry2x32_p.bind(*words), *[bits(np.uint32)] * 4),
    "copy": (lambda v: [jnp.array(v, copy=True), v, v, lax.empty((2,), float).shape[0] * v], x),
    "empty": (lambda v: lax.empty((9,), float).at[:].set(v), x),
    "gradient of a cond": (jax.grad(lambda v: lax.cond(v[0] > 0, jnp.exp, lambda v: v * v, v).sum()), f(3)),
    "iota": (lambda v: v + lax.broadcasted_iota(float, (3, 40), 1) * lax.broadcasted_iota(int, (3, 40), 0), f(3, 40)),
    "broadcast": (lambda v: lax.broadcast_in_dim(v, (2, 3, 4, 5), (1, 2)), f(3, 1)),
    "transpose": (lambda v: v.transpose(2, 0, 1), f(2, 3, 4)),
    "reverse": (lambda v: lax.rev(v, (0, 2)), f(2, 3, 40)),
    "reshape": (lambda v: [v.reshape(4, 6), v.T.ravel(), v.reshape(2, 1, 12), lax.reshape(v, (24,), (1, 0))], f(2, 12)),
    "squeeze": (jnp.squeeze, f(1, 3, 1)),
    "tile": (lambda v: jnp.tile(v, (2, 3)), f(2, 4)),
    "slice": (lambda v: [lax.slice(v, (1, 3), (3, 39), (1, 5)), v[2, 1:], v[:, :0]], f(3, 40)),
    "split": (lambda v: [jnp.split(v, [1, 1, 4], axis=1), jnp.unstack(v, axis=1)], f(2, 5)),
    "concatenate": (lambda u, v: [jnp.concatenate([u, v[:0], v]), jnp.stack([v, -v], axis=1)], f(2, 3), f(40, 3)),
    "pad": (lambda v, c: [lax.pad(v, c, p) for p in ([(1, 2, 0), (0, 1, 2)], [(-1, 0, 1), (-3, -2, 1)])], f(3, 5), f()),
    "gradient of slices": (jax.grad(lambda v: v[0] * v[3] + (v[1:] * v[:-1]).sum() + v[::2].sum()), f(7)),
    "dynamic_slice": (lambda v, j, k: lax.dynamic_slice(v, (j, k), (2, 3)) + v[j, k], f(5, 6), i(), i()),
    "dynamic_update_slice": (lambda v, u, k: [lax.dynamic_update_slice(v, u, (k, 1)), v], f(5, 6), f(2, 3), i()),
    **{
        f"gather {mode}": (lambda v, k, mode=mode: v.at[k].get(mode=mode), f(6, 2), i(3, 4))
        for mode in ("clip", "fill")
    },
    "gather pairs": (lambda v, j, k: [v[j, :, k], v[:, j, 1:3]], f(9, 9, 9), i(40), i(40)),
    "gather along": (lambda v, k: jnp.take_along_axis(v, k, 1), f(3, 9), i(3, 2)),
    "scatter": (lambda v, k, u: v.at[k + 3 * jnp.arange(3)].set(u, mode="drop"), f(9, 2), i(3, low=0, high=3), f(3, 2)),
    **{
        f"scatter {name} {mode}": (
            lambda v, k, u, name=name, mode=mode: getattr(v.at[k], name)(u, mode=mode),
            f(6),
            i(40),
            f(40),
        )
        for name in ("add", "subtract", "multiply", "min", "max")
        for mode in ("clip", "drop")
    },
    "gradient of a gather": (jax.grad(lambda v, k: jnp.sum(v[k] ** 2)), f(9), i(50)),
    **{
        name: (lambda v, name=name: [getattr(jnp, name)(v, axis) for axis in (0, 1, 2, None)], f(3, 1, 40))
        for name in ("sum", "prod", "amax", "amin", "argmax", "argmin", "any", "all")
    },
    "reduce integers": (lambda v: [lax.reduce_xor(v, (0,)), lax.reduce_and(v, (0,)), v.max(), v.min()], bits(np.int32)),
    "reduce nothing": (lambda v: [v[:0].sum(), v[:0].prod(), jnp.broadcast_to(v, (50, 9)).sum(0)], f(9)),
    **{
        name: (lambda v, name=name: [getattr(lax, name)(v, 1), getattr(lax, name)(v, 0, reverse=True)], f(3, 7))
        for name in ("cumsum", "cumprod", "cummax", "cummin")
    },
    "dot": (lambda a, v: [a @ v, (a @ v) @ a, v @ v, a.T @ a, jnp.outer(v, v)], f(40, 3), f(3)),
    "dot batched": (lambda u, v: jnp.einsum("ibk,kjb->bji", u, v), f(2, 3, 4), f(4, 5, 3)),
    "cholesky": (jnp.linalg.cholesky, covariance(2, 5)),
    # How far a NaN spreads within the factor differs between builds of LAPACK.
    "cholesky of NaN": (lambda a: jnp.linalg.cholesky(a).sum(), covariance(5, odd=[np.nan, -np.inf])),
    "gradient of cholesky": (jax.grad(lambda a: jnp.linalg.cholesky(a).sum()), covariance(4)),
    **{
        f"solve {flags}": (solve(*map(bool, flags)), covariance(4), f(4, 3, odd=[0.0, np.nan]))
        for flags in np.ndindex(2, 2, 2, 2)
    },
    "while": (collatz, i(low=1, high=30)),
    "while under vmap": (jax.vmap(collatz), i(4, low=1, high=30)),
    "nested loops": (nested_loops, i(), f(9)),
    "swapping carries": (swapping, i(), f(6, 6), f(6, 6)),
    "scan": (lambda c, v: [lax.scan(lambda s, u: (s * c + u, s), c, v, reverse=r) for r in (False, True)], f(), f(20)),
    "gradient of a scan": (
        jax.grad(lambda c, v: lax.scan(lambda s, u: (s * c[0] + u, s), c[1], v)[1].sum()),
        f(2),
        f(6),
    ),
    "cond": (lambda p, u, v: lax.cond(p, lambda: (v, u.at[0].set(1.0), u), lambda: (u, u, v + u)), b(), f(40), f(40)),
    "switch": (lambda k, v: lax.switch(k, [jnp.cos, lambda v: v, lambda v: v[::-1]], v), i(low=-1, high=4), f(5)),
    "platform": (lambda v: lax.platform_dependent(v, cpu=jnp.cos, default=jnp.sin), f(3)),
    "subroutine": (lambda v, p: [shifted(1.0, v), lax.cond(p, lambda: shifted(2.0, v[::-1])[0], lambda: v)], f(5), b()),
}

# Where XLA's own answer is loose, near a zero or a pole, an absolute allowance joins the relative one.
ALLOWANCE = {"float32": 1e-6, "lgamma": 1e-11, "digamma": 1e-10, "gradient of cholesky": 1e-10}


@pytest.mark.parametrize("name", CASES)
def test_rule_agrees_with_xla(name):
    function, *makers = CASES[name]
    example = [make(np.random.default_rng(0), 0) for make in makers]

    def build(shared):
        """Compile with the arguments at these positions the same for the whole batch."""

        def split(arguments):
            return [arguments[k][0] for k in shared], arguments

        def joined(common, own):
            return function(*(common[shared.index(k)] if k in shared else x for k, x in enumerate(own)))

        lanes = [Batched(joined, *split(example), engine="lanes", width=width) for width in (2, 4, 8)]
        assert [each.reason for each in lanes] == [""] * 3
        return split, Batched(joined, *split(example), engine="xla"), lanes

    relative = ALLOWANCE.get(name, 1e-12)
    # Single operations are held to relative accuracy, down to the subnormal numbers, which XLA flushes to zero.
    absolute = np.finfo(float).tiny if makers[0] is x and name not in ALLOWANCE else relative
    everything = tuple(range(len(makers)))
    builds = [build(shared) for shared in {(), everything[:1], everything[1:], everything}]

    @settings(max_examples=12, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
    @given(st.integers(0, 2**32), st.sampled_from([0.5, 0.03, 0.0]))
    def check(seed, share):
        rng = np.random.default_rng(seed)
        arguments = [make(rng, share) for make in makers]
        for split, xla, lanes in builds:
            expected = jax.tree.leaves(xla(*split(arguments)))
            for each in lanes:
                for got, wanted in zip(jax.tree.leaves(each(*split(arguments))), expected, strict=True):
                    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                    if got.dtype.kind != "f":
                        np.testing.assert_array_equal(got, wanted)
                    else:
                        np.testing.assert_allclose(got, wanted, rtol=relative, atol=absolute)

    check()


def primitives(traced):
    for equation in traced.equations:
        yield equation.primitive
        for inner in jax.tree.leaves(list(equation.params.values()), lambda leaf: isinstance(leaf, graph.Graph)):
            if isinstance(inner, graph.Graph):
                yield from primitives(inner)


def test_every_rule_has_a_case():
    covered = set()
    for function, *makers in CASES.values():
        covered.update(primitives(graph.trace(function, *(make(np.random.default_rng(0), 0)[0] for make in makers))[0]))
    assert set(RULES) - covered - ABSENT == {"ulam_call_host"}  # XLA has no such thing; test_batch tries it.


@pytest.mark.parametrize("log", [jnp.log, jnp.log1p])
def test_a_sum_of_logs_is_exact_at_every_scale_and_edge(log):
    rng = np.random.default_rng(0)
    x = rng.random((16, 500)) * 10.0 ** np.array([0, 1, -20, -300, 300, 100, -100, *[0] * 9])[:, None]
    x[7] = 10 ** rng.uniform(-300, 300, 500)
    x[8:14, 7] = 0, -1, np.inf, np.nan, -0.99999, -3
    x[13, 8], x[14] = -3, -x[14]

    def function(_, row):
        return jnp.sum(1e-3 * jnp.minimum(row, 1) - 2 * log(row))

    with jax.enable_x64(True):
        np.testing.assert_allclose(Batched(function, (), x)((), x), jax.vmap(function, (None, 0))((), x), rtol=1e-12)


@pytest.mark.parametrize("order", [9, 10, 11, 12, 67])
def test_matrices_that_do_not_fill_their_tiles(order):
    x = np.random.default_rng(0).normal(size=(3, order, order + 1))

    def function(_, a):
        return jax.grad(lambda a: jnp.sum(jnp.sin(jnp.linalg.cholesky(a @ a.T + jnp.eye(order)))))(a)

    batched = Batched(function, (), x)
    with jax.enable_x64(True):
        np.testing.assert_allclose(batched((), x), jax.vmap(function, (None, 0))((), x), atol=1e-11)
    assert batched.engine == "lanes"

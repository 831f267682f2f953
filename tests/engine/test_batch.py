import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ulam
from ulam.engine import Batched, Host, call_host, close, graph, random, subroutine
from ulam.engine.lanes import native, passes, program
from ulam.engine.lanes.native import Native


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: jnp.sort(x), "'sort'"),
        (lambda x: abs(jnp.fft.fft(x)), "complex"),
        (lambda x: jnp.linalg.cholesky(jnp.eye(210) + jnp.outer(x, x))[-1], "LAPACK"),
        (lambda x: (jnp.outer(x, x) @ jnp.outer(x, x + 1))[0], "BLAS"),
    ],
)
def test_what_lanes_cannot_do_well_goes_to_xla_with_a_reason(function, reason):
    x = np.random.default_rng(0).normal(size=(3, 210))
    batched = Batched(lambda _, row: function(row), (), x)
    assert batched.engine == "xla"
    assert reason in batched.reason
    with jax.enable_x64(True):
        np.testing.assert_allclose(batched((), x), jax.vmap(function)(x), rtol=1e-9)


@pytest.mark.parametrize("engine", ["lanes", "xla"])
@pytest.mark.parametrize("count", [1, 9, 1500])
def test_any_batch_size_and_thread_count(engine, count, monkeypatch):
    x = np.arange(3.0 * count).reshape(count, 3)
    batched = Batched(lambda scale, row: {"total": scale * row.sum(), "large": row > 4}, 2.0, x, engine=engine)
    for threads in "13":
        monkeypatch.setenv("ULAM_THREADS", threads)
        result = batched(0.5, x)
        np.testing.assert_array_equal(result["total"], x.sum(axis=1) / 2)
        np.testing.assert_array_equal(result["large"], x > 4)


def test_an_argument_of_another_shape_is_refused():
    batched = Batched(lambda data, row: data @ row, np.ones(50), np.ones((1, 50)))
    with pytest.raises(ValueError, match="shape"):
        batched(np.ones(5), np.ones((1, 50)))


@pytest.mark.parametrize("name", ["ULAM_THREADS", "ULAM_ENGINE"])
def test_a_bad_setting_is_named(name, monkeypatch):
    monkeypatch.setenv(name, "fast")
    with pytest.raises(ulam.InputError, match=name):
        Batched(lambda _, x: x, (), np.ones(1))((), np.ones(1))


def test_value_and_gradient_are_one_pass_with_no_storage_for_rows():
    def function(data, b):
        return jax.value_and_grad(lambda b: jnp.logaddexp(0, data[1] * (data[0] @ b)).sum())(b)

    traced, _ = graph.trace(function, (np.ones((100_000, 5)), np.ones(100_000)), np.ones(5))
    assert Native(traced, 2, 8).scratch_bytes == 0


def test_new_data_keeps_the_key_and_a_new_formula_does_not():
    def closure(data, number, power=2.0):
        return close(lambda x: jnp.sum((x - data) ** power) * number, np.zeros(3))

    first, second = closure(np.ones(3), 1.5), closure(np.arange(3.0), 2.5)
    assert first.key == second.key
    assert first.key != closure(np.ones(3), 1.5, power=4.0).key
    assert Batched(first.function, first.data, np.zeros((1, 3)))(second.data, np.zeros((1, 3))) == [12.5]


def test_compiled_code_can_be_dropped():
    kept = Batched(lambda _, x: x + 1, (), np.ones(1))
    for k in range(5):
        Batched(lambda _, x, k=k: x + k, (), np.ones(1))
        gc.collect()
    assert kept((), np.ones(1)) == 2


def test_random_numbers_have_their_laws_on_both_engines():
    def draw(_, key):
        return random.normal(key, 5, 7), random.uniform(key, 5, 0), random.coarse_uniform(random.words(key, 5, 1)[0])

    keys = random.keys(np.random.default_rng(0), 100_000)
    normals, fine, coarse = Batched(draw, (), keys)((), keys)
    assert stats.kstest(normals.ravel(), "norm").pvalue > 1e-6
    assert min(stats.kstest(values, "uniform").pvalue for values in (fine, coarse)) > 1e-6
    everything = np.column_stack([normals, normals**2, fine, coarse])
    assert abs(np.corrcoef(everything.T) - np.eye(16)).max() < 0.03
    np.testing.assert_allclose(Batched(draw, (), keys, engine="xla")((), keys[:9])[0], normals[:9], rtol=1e-12)


def test_python_is_called_for_the_running_lanes_only_and_its_exceptions_wait():
    seen = []

    def halve(rows):
        seen.extend(rows[:, 0])
        if 40 in rows:
            raise KeyError
        return np.hstack([rows / 2, rows])

    def shrink(address, x):
        step = subroutine(lambda address, x: call_host(address, x, 2)[:1])
        return jax.lax.while_loop(lambda x: x[0] > 1, lambda x: step(address, x), x)

    host, start = Host(halve, 1, 2), np.array([[1.0], [2], [8], [0], [3], [1], [1], [1]])
    batched = Batched(shrink, host.address, start, engine="lanes")
    assert batched(host.address, start).ravel().tolist() == [1, 1, 1, 0, 0.75, 1, 1, 1]
    assert sorted(seen) == [1.5, 2, 2, 3, 4, 8]
    host.check()
    batched(host.address, 20 * start)
    with pytest.raises(KeyError):
        host.check()


def test_what_a_loop_does_not_change_is_computed_once(monkeypatch):
    def function(data, x):
        return jax.lax.fori_loop(0, 5, lambda k, total: total + jnp.exp(data).sum() * jnp.sin(total + k), x)

    def exponentials(block):
        return sum(getattr(statement, "op", "") == "exp" for statement in block)

    programs, data, x = [], np.arange(40.0) / 40, np.arange(3.0)
    monkeypatch.setattr(native, "tidy", lambda made: passes.tidy(made) or programs.append(made))
    found = Batched(function, data, x, engine="lanes")(data, x)
    assert exponentials(programs[0].block) == exponentials(program.walk(programs[0].block)) == 1
    np.testing.assert_allclose(found, Batched(function, data, x, engine="xla")(data, x), rtol=1e-6)

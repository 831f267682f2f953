"""Random NumPy programs, and a comparison of NumPy, lanes and XLA on them. See docs/trust.md."""

import argparse
import faulthandler
import os
import re
import time
import warnings
from collections import Counter

import numpy as np
from scipy import special

import ulam
from ulam.core.space import Space
from ulam.engine import Batched
from ulam.targets.compiled import Model, trace_density
from ulam.targets.function import UserFunction

# A and B stand for earlier values, D for data, I for indices, K for a small whole number and X for an axis.
EXPRESSIONS = """
A + B; A - B; A * B; A / (1 + B ** 2); A + D; A * D; D - A; D / (2 + abs(A)); A ** 2; A ** 3; abs(A) ** 1.5; -A; 2 * A;
A[..., None] * D; A[..., None] - B; A[None] + B[..., None]; np.exp(np.tanh(A)); np.log1p(A ** 2); np.sin(A); np.cos(A);
np.sqrt(1 + A ** 2); np.arctan(A); np.arctan2(A, 2 + B ** 2); np.hypot(A, 1.5); np.logaddexp(A, B); np.expm1(-abs(A));
special.expit(A); special.erf(A); special.gammaln(1 + abs(A)); special.logsumexp(A, axis=X); special.softmax(A);
np.maximum(A, B); np.minimum(A, D); np.clip(A, -0.5, 0.7); np.where(A > 0.1, B, D); np.where(D > 0, A, B); np.sign(A);
np.where(A > 0.2, np.log(A), 0.0); A > B; A < 0.3; (A > 0.1) & (B < 0.9); A == D; np.floor(3 * A); np.round(A, 2) + B;
A % 0.7; A // 0.7; (3 * A).astype(int); (A > 0).astype(np.int32); A.astype(np.float32); A.astype(float); A // 2; A % 3;
np.sum(A); A.sum(axis=X); A.sum(axis=X, keepdims=True); np.mean(A, axis=X); np.prod(np.cos(A), axis=X); np.var(A);
A.max(axis=X); np.min(A); np.cumsum(A, axis=X); np.cumprod(np.sin(A)); np.any(A > 0.5, axis=X); np.all(A < 2);
np.count_nonzero(A > 0); np.argmax(A); np.argmin(A, axis=X); np.sort(A, axis=X); np.diff(A, axis=X); np.median(A);
A @ B; A @ D; D @ A; np.dot(A, B); np.outer(A, B); np.einsum("...i,...i", A, B); np.linalg.norm(A + 0.1); np.trace(A);
np.linalg.solve(np.eye(len(A)) + np.outer(A, A), A); np.linalg.cholesky(50 * np.eye(len(x)) + np.tanh(A @ B.T));
np.tril(A); np.diag(A); A[K]; A[-1]; A[K:]; A[:K]; A[::-1]; A[::2]; A[K:K]; A[..., K]; A[:, K:]; A[-1:0:-2]; A[I];
A[..., I]; A[I, I]; A[:, None]; A[np.argmax(B) % len(A)]; A[(B > 0).astype(int)]; D[(A > 0.2).astype(int)];
D[np.argsort(A, kind="stable")]; A[np.argsort(B + np.arange(len(B)) / 1e3)]; D[(4 * A).astype(int)];
A[(1e9 * np.floor(B)).astype(int)]; A[A > 0.1].sum(); A[D > 0]; np.take(A, I, axis=X); A.T; A.ravel(); A.reshape(-1, 1);
A.reshape(2, -1); np.squeeze(A); np.roll(A, K, axis=X); np.flip(A, X); np.tile(A, 2); np.repeat(A, K, axis=X);
np.concatenate([A, B], axis=X); np.append(A, D); np.stack([A, B], axis=X); np.pad(A, (K, 1)); np.array([A, B]);
np.broadcast_to(A, (K, *np.shape(A))); np.interp(A, [-1, 0, 2], [1, 3, 2]); np.polyval([1, -2, 0.5], A);
np.convolve(A, B); np.searchsorted([-0.5, 0.1, 0.8], A); np.zeros_like(A); 0.5 * A if np.sum(B) > 0.1 else 2.0 * A;
max(np.sum(A), np.sum(B), np.float64(0.2)); sum(A); np.sin(0.5 * A) if -1 < np.sum(B) < 0.9 else np.cos(0.5 * A)
"""
# These change a copy of the value, which is called V.
STATEMENTS = """
V[K] = np.sum(A); V[K:] += A; V[I] = np.sum(A); V[I] *= 2; V[V > 0.3] = 0.5; V[..., K] -= np.sum(A); V *= A; V.T[K] = 1;
V[np.argmax(A) % len(V)] = 2; V[1:] = V[:-1]; V[::2][K:] += 1; np.add.at(V, I, 0.5);
for k in range(1, len(V)): V[k] += np.sin(V[k - 1]); if np.sum(A) > 0.3: V += 1; if np.sum(A) < -2.1: return -np.inf
"""
EXPRESSIONS, STATEMENTS = ([part.strip() for part in text.split(";")] for text in (EXPRESSIONS, STATEMENTS))
LENGTHS = [0, 1, 1, 2, 3, 3, 5, 40]
TYPES = [float, float, np.float32, int, np.int32, np.uint8, bool]


def weights(value):
    return np.cos(np.arange(np.size(value))).reshape(np.shape(value))


def function_of(lines, names, data):
    """Each element of these values counts towards the result, with a weight of its own."""
    terms = (f"np.sum(weights({name}) * {name})" for name in names)
    source = "\n    ".join(["def f(x):", *lines, f"return {' + '.join(terms)}"])
    exec(source, scope := {"np": np, "special": special, "weights": weights, **data})
    return scope["f"], source


def program(rng, point):
    """A function that NumPy accepts at this point, its source, and whether it rounds to single precision."""
    lines, names, data, length = [], ["x"], {"types": (types := set())}, rng.integers(2, 8)
    lengths = [*point.shape, *point.shape, *rng.choice(LENGTHS, 2)]

    def filled(match):
        if (letter := match[0]) in "DI":
            shape = rng.choice(lengths, rng.integers(1, 3) if letter == "D" else 1)
            values = 2 * abs(rng.normal(size=shape)) - rng.integers(2) if letter == "D" else rng.integers(-2, 3, shape)
            data[name := f"d{len(data)}"] = values.astype(TYPES[rng.integers(len(TYPES))] if letter == "D" else int)
            return name
        return str(rng.choice({"K": [0, 1, 2], "X": [0, -1], "V": [new]}.get(letter, names + names[-2:])))

    while len(names) <= length:
        new, is_change = f"v{len(names)}", rng.random() < 0.15
        forms = ["V = A * 1.0", rng.choice(STATEMENTS)] if is_change else [f"V = {rng.choice(EXPRESSIONS)}"]
        more = [re.sub(r"\b[ABDIKXV]\b", filled, form) for form in forms]
        check = f"assert np.size({new}) < 2000 and {new}.dtype != 'f2'; types.add({new}.dtype.name)"
        try:
            value = function_of([*lines, *more, check], [new], data)[0](point.copy())
        except ArithmeticError, AssertionError, AttributeError, IndexError, TypeError, ValueError:
            continue
        if abs(value) < 1e6:
            lines, names = lines + more, [*names, new]
    unused = [name for name in names if not any(re.search(rf"= .*\b{name}\b", line) for line in lines)]
    return *function_of(lines, sorted({*unused, names[-1]}), data), "float32" in types


def in_numpy(f, point):
    try:
        return float(f(point.copy()))
    except IndexError:
        return np.nan


def compare(seed):
    """The engine that ran the program, and what went wrong, if anything."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice(LENGTHS[1:], rng.integers(1, 3)).tolist())
    points = rng.normal(size=(11, *(shape if np.prod(shape) < 1000 else shape[:1])))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        f, source, is_single = program(rng, points[0])
        space = Space(ulam.real(*points.shape[1:]))
        if not (closure := trace_density(UserFunction("f", f, space)).closure):
            return "python", ""
        arguments = closure.data, points.reshape(len(points), -1)
        model = Model(closure, space)
        first = Batched(model.value_and_gradient, *arguments, engine="lanes")
        kernels = first, first if first.engine == "xla" else Batched(model.value_and_gradient, *arguments, engine="xla")
        try:
            fault = _fault(f, points, [kernel(*arguments) for kernel in kernels], is_single)
        except np.linalg.LinAlgError:  # NumPy has no answer to compare with.
            return "singular", ""
    return kernels[0].engine, fault and f"seed {seed}: {fault}, at x of shape {points.shape[1:]} in\n{source}"


def _fault(f, points, results, is_single):
    is_defined = np.array([not _casts_nan(f, point) for point in points])
    points, results = points[is_defined], [[each[is_defined] for each in result] for result in results]
    tolerance, (lanes, xla) = 1e-4 if is_single else 1e-9, results
    values = np.array([in_numpy(f, point) for point in points])
    for name, (found, _) in zip(("lanes", "XLA"), results):
        for point, value, other in zip(points, values, found):
            is_same = np.isclose(other, value, tolerance, tolerance) if value > -np.inf else not other > -np.inf
            if not is_same and not _is_on_edge(f, point, tolerance):
                return f"{name} gives {other}, and NumPy {value}"
    direction = np.random.default_rng(0).normal(size=points.shape[1:])
    for point, value, slopes, others in zip(points, values, lanes[1], xla[1]):
        if not np.isfinite(value) or _is_on_edge(f, point, tolerance):
            continue
        if not np.allclose(slopes, others, 0, 100 * tolerance * (1 + np.nanmax(abs(others), initial=0)), True):
            return f"the gradient is {slopes} on lanes, and {others} on XLA"
        rises = [(in_numpy(f, point + h * direction) - value) / h for h in (1e-6, -1e-6, 1e-7)]
        if np.ptp(rises) < 1e-4 and not is_single and not abs(slopes @ direction.ravel() - rises[0]) < 1e-3:
            return f"the slope is {slopes @ direction.ravel()}, and NumPy's differences give {rises[0]}"
    return ""


def _casts_nan(f, point):
    """What integer that gives depends on the processor."""
    with warnings.catch_warnings(record=True, action="always") as caught, np.errstate(invalid="warn"):
        in_numpy(f, point)
    return any("in cast" in str(each.message) for each in caught)


def _is_on_edge(f, point, tolerance):
    """Whether rounding alone changes NumPy's own value, as where it compares two numbers that should be equal."""
    nudges = np.random.default_rng(0).normal(size=(16, *point.shape)) * tolerance * 1e-4
    values = [in_numpy(f, point * (1 + nudge)) for nudge in (0, *nudges)]
    return not np.allclose(values, values[0], tolerance, tolerance, True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    faulthandler.enable()
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")  # Compiling takes most of the time.
    counts, began = Counter(), time.monotonic()
    for seed in range(options.first, options.first + options.count):
        try:
            engine, fault = compare(seed)
        except Exception as error:
            engine, fault = "failed", f"seed {seed}: {error!r:.500}"
        counts.update([engine, *["mismatches"] * bool(fault)])
        if fault:
            print(fault, end="\n\n", flush=True)
    print(dict(counts), f"in {time.monotonic() - began:.0f} s")
    raise SystemExit(bool(counts["mismatches"]))

"""Call a function on real numbers, and read what it returns. Workers load this module, so it needs no JAX."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ulam.core.errors import InputError, is_muted
from ulam.core.estimate import Estimate
from ulam.core.space import Point, Space
from ulam.targets.function import UserFunction, in_double_precision

Blobs = dict[str, Any]
SEED = " seed"  # the name under which the points for a noisy function carry their seeds


@dataclass(frozen=True)
class Opaque:
    """Made by `opaque`. Calling it calls the function."""

    function: Callable[..., Any]
    _: KW_ONLY
    vectorized: bool = False
    gradient: Callable[..., Any] | bool | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def opaque(
    f: Callable[..., Any], vectorized: bool = False, gradient: Callable[..., Any] | bool | None = None
) -> Opaque:
    """Mark a function to be called on real numbers only, never traced.

    Args:
        f: The function.
        vectorized: Whether it takes a batch of points along a leading axis, and returns a result for each.
        gradient: A function of the same arguments that returns the gradient in your own coordinates: an array, or a
            dict if the space is one. `True` means that `f` returns the pair `(value, gradient)`.

    >>> import ulam
    >>> ulam.sample(opaque(lambda x: -x @ x / 2), ulam.real(2), rng=1).engine
    'python'
    """
    if not callable(f) or isinstance(f, Noisy):
        raise InputError(f"opaque needs a function, but got {f!r:.60}.")
    if not isinstance(vectorized, bool | np.bool):
        raise InputError(f"vectorized must be True or False, but is {vectorized!r:.60}.")
    if not (gradient is None or isinstance(gradient, bool) or callable(gradient)):
        raise InputError(f"gradient must be a function, True or None, but is {gradient!r:.60}.")
    return Opaque(f, vectorized=vectorized, gradient=None if gradient is False else gradient)


@dataclass(frozen=True)
class Noisy:
    """Made by `noisy`. Calling it calls the function."""

    function: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def noisy(f: Callable[..., Any]) -> Noisy:
    """Declare that `f(rng, ...)` is the log of an unbiased estimate of the density, such as a particle filter gives.

    A chain keeps the value at its present point and never recomputes it, so the draws follow the exact density
    (Andrieu and Roberts, 2009). `f` is called in Python with a NumPy `Generator`. Aim at a noise of about 1 or less.

    >>> import ulam
    >>> estimate = noisy(lambda rng, x: -x @ x / 2 + rng.normal(-0.5**2 / 2, 0.5))
    >>> round(ulam.sample(estimate, ulam.real(2), rng=1)["x"].std().item(), 1)
    1.0
    """
    if not callable(f) or isinstance(f, Opaque | Noisy):
        raise InputError(f"noisy needs a plain function of (rng, ...), but got {f!r:.60}.")
    return Noisy(f)


def split_blobs(result: Any) -> tuple[Any, Blobs]:
    """The log density, and the further values that a function returned beside it."""
    if not (isinstance(result, tuple | list) and result):
        return result, {}
    if len(result) == 2 and isinstance(result[1], Mapping):
        return result[0], {str(name): value for name, value in result[1].items()}
    return result[0], {f"blob_{k}": value for k, value in enumerate(result[1:])}


def one_number(name: str, result: Any) -> Any:
    """Check a function's result, real or traced."""
    if isinstance(result, Real) and not isinstance(result, bool):
        return float(result)
    array = result if isinstance(getattr(result, "dtype", None), np.dtype) else np.asarray(result)
    if array.dtype.kind not in "fiu":
        came = "None" if result is None else f"a {type(result).__name__ if array.dtype.kind in 'OU' else array.dtype}"
        raise InputError(f"{name} must return one real number, the log of the density, but returned {came}.")
    if array.size != 1:
        raise InputError(f"{name} must return one number, but returned shape {array.shape}. Sum over the observations.")
    return np.reshape(array, ()) if array.ndim else array


def _alike(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Batches of results, in which a lone NaN, from a forgiven error, takes the shape of the others."""
    if len({part.shape[1:] for part in parts}) == 1:
        return tuple(parts)
    shapes = sorted({part.shape[1:] for part in parts if part.ndim > 1 or not np.isnan(part).all()})
    if len(shapes) > 1:
        raise InputError(f"The function must return one shape, but returned {shapes[0]} and {shapes[1]}.")
    return tuple(part if part.shape[1:] == shapes[0] else np.full((len(part), *shapes[0]), np.nan) for part in parts)


def is_arithmetic(error: Exception) -> bool:
    """`math` words a result that is undefined as a domain error, or from Python 3.14, by what it expected."""
    is_undefined = type(error) is ValueError and str(error).startswith(
        ("math domain error", "expected a ", "expected argument value")
    )
    return is_undefined or isinstance(error, ArithmeticError)


def _estimated(function: Callable[..., Any], seed: np.ndarray, /, *args: Any, **kwargs: Any) -> Any:
    token = is_muted.set(True)
    try:
        result = function(np.random.default_rng(seed), *args, **kwargs)
    finally:
        is_muted.reset(token)
    return result.value if isinstance(result, Estimate) else result


class Answers(NamedTuple):
    values: np.ndarray
    gradients: np.ndarray  # (point, number), with no columns unless they were asked for
    blobs: list[Blobs]

    @staticmethod
    def join(parts: Sequence[Answers]) -> Answers:
        values, gradients, blobs = zip(*parts)
        values = _alike(values)
        return Answers(np.concatenate(values), np.concatenate(gradients), [each for part in blobs for each in part])


@dataclass(frozen=True)
class Caller:
    """Answers for a batch of points, whose arrays have a leading axis.

    If it `forgives`, an overflow or a division by zero gives NaN, as it would in NumPy. That is for searches, which go
    far beyond the mass, and which call the function again if a NaN turns out to matter.
    """

    user: UserFunction
    vectorized: bool = False
    gradient: Callable[..., Any] | bool | None = None
    forgives: bool = False
    noisy: Callable[..., Any] | None = None  # If given, it takes the place of the user's function.

    @staticmethod
    def of(name: str, function: Any, space: Space, args: Any, kwargs: Any) -> Caller:
        """For a function that may be marked with `opaque` or `noisy`."""
        kwargs = {} if kwargs is None else kwargs
        if isinstance(function, Noisy):
            try:
                user = UserFunction(name, partial(function.function, None), space, args, kwargs)
            except InputError as error:
                raise InputError(f"A noisy function takes rng first. After that, {error}") from None
            return Caller(user, noisy=function.function)
        marked = function if isinstance(function, Opaque) else Opaque(function)
        return Caller(UserFunction(name, marked.function, space, args, kwargs), marked.vectorized, marked.gradient)

    def __call__(self, points: Point, with_gradients: bool = False) -> Answers:
        with in_double_precision():
            return (self._at_once if self.vectorized else self._one_by_one)(points, with_gradients)

    def _one_by_one(self, points: Point, with_gradients: bool) -> Answers:
        user, count = self.user, len(next(iter(points.values())))
        answers = Answers(np.empty(count), np.zeros((count, len(user.space.labels) * with_gradients)), [])
        points = dict(points)
        seeds = points.pop(SEED, np.zeros(count, int))
        for k in range(count):
            function = partial(_estimated, self.noisy, seeds[k]) if self.noisy else user.function
            result, slope = self._call(function, points, k), None
            if self.gradient is True:
                result, slope = self._pair(result)
            value, blobs = (result, {}) if isinstance(result, float) else split_blobs(result)
            answers.values[k] = value if isinstance(value, float) else one_number(user.name, value)
            answers.blobs.append(blobs and copy.deepcopy(blobs))  # The function may fill the same array again.
            if with_gradients and np.isfinite(answers.values[k]):
                slope = self._call(self.gradient, points, k) if callable(self.gradient) else slope
                answers.gradients[k] = self._flat(slope, ())
        return answers

    def _at_once(self, points: Point, with_gradients: bool) -> Answers:
        user, count = self.user, len(next(iter(points.values())))
        result, slopes = self._call(user.function, points, slice(None)), None
        if self.gradient is True:
            result, slopes = self._pair(result)
        values, blobs = split_blobs(result) if isinstance(result, tuple) else (result, {})
        values, blobs = np.asarray(values), {name: np.array(blob) for name, blob in blobs.items()}
        if (
            values.shape != (count,)
            or values.dtype.kind not in "fiu"
            or any(b.shape[:1] != (count,) for b in blobs.values())
        ):
            raise InputError(
                f"{user.name} is vectorized, so for {count} points it must return {count} real numbers, and any blobs "
                f"with that leading axis, but it returned {values.dtype} of shape {values.shape}. The points lie along "
                "the first axis: sum over the others."
            )
        if with_gradients and callable(self.gradient):
            slopes = self._call(self.gradient, points, slice(None))
        gradients = self._flat(slopes, (count,)) if with_gradients else np.empty((count, 0))
        return Answers(values.astype(float), gradients, [{n: b[k] for n, b in blobs.items()} for k in range(count)])

    def _call(self, function: Callable[..., Any], points: Point, k: int | slice) -> Any:
        try:
            return self.user.apply(function, {name: values[k].copy() for name, values in points.items()})
        except Exception as error:
            if self.forgives and isinstance(k, int) and is_arithmetic(error):
                return np.nan
            self.user.blame(error, {name: values[k] for name, values in points.items()})
            raise

    def _pair(self, result: Any) -> tuple[Any, Any]:
        if not isinstance(result, tuple) or len(result) < 2:
            if np.ndim(result) == 0 and not np.isfinite(one_number(self.user.name, result)):
                return result, None  # Where the density is zero, no gradient is needed.
            raise InputError(f"With gradient=True, {self.user.name} must return the pair (value, gradient).")
        return (result[0], *result[2:]), result[1]

    def _flat(self, gradient: Any, batch: tuple[int, ...]) -> np.ndarray:
        space = self.user.space
        parts = gradient if isinstance(gradient, Mapping) else {"x": gradient}
        shapes = {name: (*batch, *domain.shape) for name, domain in space.domains.items()}
        if (came := {name: np.shape(part) for name, part in parts.items()}) != shapes:
            needed, got = (each if space.by_keyword else each.get("x", each) for each in (shapes, came))
            raise InputError(f"The gradient must have the point's own shape, {needed}, but has {got}.")
        return np.concatenate([np.asarray(parts[name], float).reshape(*batch, -1) for name in shapes], axis=-1)


class ArrayCaller(Caller):
    """For a function that is no log density: its values may be arrays, or true and false."""

    @staticmethod
    def checked(name: str, result: Any) -> np.ndarray:
        try:
            array = np.asarray(result)
        except ValueError:  # It is ragged.
            array = np.empty(0)
        if array.dtype.kind not in "biuf" or not array.size:
            advice = " Return the real and imaginary parts as a pair." * (array.dtype.kind == "c")
            raise InputError(f"{name} must return a real number or an array, but returned {result!r:.60}.{advice}")
        return array.astype(float)

    def _one_by_one(self, points: Point, with_gradients: bool) -> Answers:
        user, count = self.user, len(next(iter(points.values())))
        returned = (self._value(self._call(user.function, points, k)) for k in range(count))
        results = [each if isinstance(each, float) else self.checked(user.name, each) for each in returned]
        try:
            values = np.array(results)
        except ValueError:
            values = np.concatenate(_alike([np.array([each]) for each in results]))
        return Answers(values, np.empty((count, 0)), [])

    def _at_once(self, points: Point, with_gradients: bool) -> Answers:
        user, count = self.user, len(next(iter(points.values())))
        values = self.checked(user.name, self._value(self._call(user.function, points, slice(None))))
        if values.shape[:1] != (count,):
            raise InputError(
                f"{user.name} is vectorized, so for {count} points it must return {count} results along the first "
                f"axis, but it returned shape {values.shape}. The points lie along the first axis too."
            )
        return Answers(values, np.empty((count, 0)), [])

    def _value(self, result: Any) -> Any:
        return self._pair(result)[0][0] if self.gradient is True else result

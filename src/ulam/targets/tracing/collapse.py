"""Replace a long sum of squared residuals by a short one.

Where residuals are linear in a few functions of the parameters, r = D c, their sum of squares is |R c|², with R from
the QR factorisation of the data D. The rows then cost nothing. While a function is traced, each vector over the rows
carries a `Form` for as long as it is linear or quadratic in this way. No work is done unless such a vector is summed.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_FEWEST_ROWS, _MOST_COLUMNS, _MOST_ENTRIES, _MOST_STEPS = 32, 512, 1 << 25, 100


class Term(NamedTuple):
    """`columns @ coefficients`, or just the one column if the coefficients are None."""

    columns: np.ndarray
    coefficients: Any


class Square(NamedTuple):
    """`scale * weights * sum(terms) ** 2`"""

    terms: list[Term]
    weights: np.ndarray
    scale: Any


class Expansion(NamedTuple):
    terms: list[Term]
    squares: list[Square]


class Form(NamedTuple):
    """A vector as a sum of terms and squares, which `expand` works out."""

    expand: Callable[[], Expansion]
    is_linear: bool
    columns: int
    work: int  # operations a row in the plain formula
    steps: int = 1


def follow(
    operation: str, operands: Sequence[Any], forms: Sequence[Form | None], result: Any
) -> tuple[Any, Form | None]:
    """Given the `result` of a NumPy operation, return it or a cheaper equal, and its form if it has one."""
    if operation in ("sum", "mean", "dot", "matmul") and result.ndim == 0 and (form := forms[0]):
        rows = len(operands[0])
        if len(operands) == 2:
            form = _squared(form) if forms[1] is form else None
        total = _total(form, rows) if form else None
        return (result if total is None else total / rows if operation == "mean" else total), None
    if result.ndim != 1 or len(result) < _FEWEST_ROWS or result.dtype != np.float64 or operation not in _RULES:
        return result, None
    form = _RULES[operation](len(result), *(form or operand for operand, form in zip(operands, forms)))
    return result, form if form and form.columns <= _MOST_COLUMNS and form.steps <= _MOST_STEPS else None


def of_data(array: np.ndarray) -> Form | None:
    return _as_form(len(array), array) if array.ndim == 1 and len(array) >= _FEWEST_ROWS else None


def _is_data(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.number | int | float)


def _is_parameter(x: Any, rank: int) -> bool:
    return isinstance(x, jax.Array) and x.ndim == rank


def _term(columns: Callable[[], np.ndarray], coefficients: Any, count: int, work: int) -> Form:
    return Form(lambda: Expansion([Term(columns(), coefficients)], []), True, count, work)


def _as_form(rows: int, x: Any) -> Form | None:
    if _is_data(x):
        return _term(lambda: np.broadcast_to(np.asarray(x, float), rows)[:, None], None, 1, 0)
    if _is_parameter(x, 0):
        return _term(lambda: np.ones((rows, 1)), x, 1, 0)
    return x if isinstance(x, Form) else None


def _add(rows: int, x: Any, y: Any) -> Form | None:
    if not ((a := _as_form(rows, x)) and (b := _as_form(rows, y))):
        return None

    def expand() -> Expansion:
        first, second = a.expand(), b.expand()
        return Expansion(first.terms + second.terms, first.squares + second.squares)

    return Form(expand, a.is_linear and b.is_linear, a.columns + b.columns, a.work + b.work + 1, a.steps + b.steps)


def _scaled(form: Form | None, factor: Any, invert: bool = False) -> Form | None:
    if not form or not (_is_data(factor) or _is_parameter(factor, 0)):
        return None

    def expand() -> Expansion:
        terms, squares = form.expand()
        if _is_data(factor):
            by = np.asarray(factor, float) ** (-1 if invert else 1)
            terms = [Term(columns * np.reshape(by, (-1, 1)), c) for columns, c in terms]
            return Expansion(terms, [square._replace(weights=square.weights * by) for square in squares])
        by = 1 / factor if invert else factor
        terms = [Term(columns, _times(c, by)) for columns, c in terms]
        return Expansion(terms, [square._replace(scale=_times(square.scale, by)) for square in squares])

    return form._replace(expand=expand, work=form.work + 1, steps=form.steps + 1)


def _times(x: Any, y: Any) -> Any:
    return y if x is None else x * y


def _squared(form: Any) -> Form | None:
    if not (isinstance(form, Form) and form.is_linear):
        return None

    def expand() -> Expansion:
        terms = form.expand().terms
        return Expansion([], [Square(terms, np.ones(len(terms[0].columns)), None)])

    return Form(expand, False, form.columns, form.work + 1, form.steps + 1)


def _multiply(rows: int, x: Any, y: Any) -> Form | None:
    if x is y:
        return _squared(x)
    return _scaled(y, x) if isinstance(y, Form) else _scaled(_as_form(rows, x), y)


def _product(rows: int, x: Any, y: Any) -> Form | None:
    matrix, vector = (y.T, x) if isinstance(y, np.ndarray) else (x, y)
    if not (isinstance(matrix, np.ndarray) and _is_parameter(vector, 1)):
        return None
    return _term(lambda: np.asarray(matrix, float), vector, len(vector), len(vector))


def _by_group(rows: int, x: Any, groups: Any) -> Form | None:
    if not (_is_parameter(x, 1) and isinstance(groups, np.ndarray) and groups.dtype.kind in "iu"):
        return None
    return _term(lambda: np.eye(len(x))[groups], x, len(x), 1)


_RULES: dict[str, Callable[..., Form | None]] = {
    "add": _add,
    "subtract": lambda rows, x, y: _add(rows, x, _scaled(_as_form(rows, y), -1)),
    "negative": lambda rows, x: _scaled(_as_form(rows, x), -1),
    "multiply": _multiply,
    "divide": lambda rows, x, y: _scaled(_as_form(rows, x), y, invert=True),
    "square": lambda rows, x: _squared(x),
    "power": lambda rows, x, y: _squared(x) if _is_data(y) and np.all(y == 2) else None,
    "matmul": _product,
    "dot": _product,
    "index": _by_group,
}


OPERANDS = dict.fromkeys(_RULES, 2) | dict.fromkeys(["negative", "square", "sum", "mean"], 1)


def _total(form: Form, rows: int) -> Any:
    """The sum over the rows, or None if that is not cheaper this way, or the data does not allow it."""
    if form.is_linear or 2 * form.columns**2 > rows * form.work or rows * form.columns > _MOST_ENTRIES:
        return None
    terms, squares = form.expand()
    sums = [Term(columns.sum(axis=0, keepdims=True), c) for columns, c in terms]
    matrices = [np.hstack([t.columns for t in s.terms]) * np.sqrt(abs(s.weights))[:, None] for s in squares]
    one_sign = all(square.weights.min() >= 0 or square.weights.max() <= 0 for square in squares)
    if not (one_sign and all(np.isfinite(matrix).all() for matrix in matrices + [term.columns for term in sums])):
        return None
    factors: list[Any] = [np.linalg.qr(matrix, mode="r") for matrix in matrices]
    if any(map(_loses_digits, factors)):
        return None
    parts = [np.hstack([term.columns[0] for term in sums]) @ _coefficients(sums)] if sums else []
    for square, factor in zip(squares, factors):
        residuals = factor @ _coefficients(square.terms)
        parts.append(_times(square.scale, residuals @ residuals * (1.0 if square.weights.min() >= 0 else -1.0)))
    return sum(parts[1:], parts[0])


def _loses_digits(factor: np.ndarray) -> bool:
    """Whether a column is so nearly a combination of the others, without being one, that rounding would show."""
    novelty = abs(np.diag(factor)) / abs(factor).max(axis=0)[: len(factor)]
    return bool(((novelty > 1e-13) & (novelty < 1e-9)).any())


def _coefficients(terms: list[Term]) -> Any:
    return jnp.hstack([1.0 if term.coefficients is None else term.coefficients for term in terms])

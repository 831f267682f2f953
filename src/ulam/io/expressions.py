"""A formula typed as text. It is interpreted, never run as Python, and only arithmetic and these names exist."""

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from ulam.core.errors import InputError

Formula = Callable[[Mapping[str, Any]], Any]

CONSTANTS = {"pi": np.pi, "e": np.e, "inf": np.inf}
_OF_ONE = (
    "sqrt cbrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan arcsin arccos arctan sinh cosh tanh asinh "
    "acosh atanh abs sign floor ceil"
)
_SPECIAL = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}  # with SciPy's names
_OF_TWO = {"min": np.minimum, "max": np.maximum, "hypot": np.hypot, "atan2": np.atan2, "pow": np.pow}
FUNCTIONS = [*_OF_ONE.split(), *_SPECIAL, *_OF_TWO]
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: lambda x: x,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_LONGEST, _DEEPEST = 10_000, 200


def formula(text: str, variables: Collection[str] = ()) -> Formula:
    """A function of a dict of the variables. A comparison is 1 where it holds, and else 0.

    >>> float(formula("2^x * (0 < x < pi)", ["x"])({"x": 3.0}))
    8.0
    """
    if len(text) > _LONGEST:
        raise InputError(f"An expression may have at most {_LONGEST:,} characters, but has {len(text):,}.")
    source = " ".join(text.replace("^", "**").replace("−", "-").replace("π", "pi").split())
    try:
        if "#" in source:  # Python would drop the rest.
            raise SyntaxError
        tree = ast.parse(source, mode="eval")
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise InputError(
            f"An expression must be arithmetic such as 2*x*exp(-x^2), but is {text!r:.80}. Check the brackets, and "
            "write * for every product."
        ) from None
    return _Reader(source, variables).read(tree.body, 0)


class _Reader:
    def __init__(self, source: str, variables: Collection[str]) -> None:
        self._source, self._variables = source, variables

    def read(self, node: ast.expr, depth: int) -> Formula:
        if depth > _DEEPEST:
            raise InputError(
                f"An expression may be at most {_DEEPEST} operations deep. Use ulam.integrate from Python."
            )

        def applied(function: Callable[..., Any], *operands: ast.expr) -> Formula:
            parts = [self.read(operand, depth + 1) for operand in operands]
            return lambda point: function(*(part(point) for part in parts))

        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                # In floats, 9^9^9 overflows at once.
                return _constant(np.inf if number > 1e308 else number)
            case ast.Name(name) if name in self._variables:
                return operator.itemgetter(name)
            case ast.Name(name) if name in CONSTANTS:
                return _constant(CONSTANTS[name])
            case ast.Name(name) if name not in FUNCTIONS:
                known = ", ".join([*self._variables, *CONSTANTS])
                raise InputError(f"An expression may use {known}, but has {name!r:.40}. Each variable needs a range.")
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return applied(_OPERATORS[type(op)], operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return applied(_OPERATORS[type(op)], left, right)
            case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
                return applied(_chain([_OPERATORS[type(op)] for op in ops]), left, *rights)
            case ast.Call(ast.Name(name), operands, []) if name in FUNCTIONS:
                return applied(_function(name, len(operands)), *operands)
        self._refuse(node)

    def _refuse(self, node: ast.expr) -> NoReturn:
        raise InputError(
            f"An expression may have only numbers, + - * / ^ %, comparisons by < and >, and calls of "
            f"{', '.join(FUNCTIONS)}; but has {ast.get_source_segment(self._source, node)!r:.80}."
        )


def _constant(number: float) -> Formula:
    return lambda _: np.float64(number)


def _chain(tests: list[Callable[..., Any]]) -> Callable[..., Any]:
    return lambda *terms: 1.0 * reduce(operator.and_, (test(a, b) for test, a, b in zip(tests, terms, terms[1:])))


def _function(name: str, count: int) -> Callable[..., Any]:
    if name in ("min", "max") and count > 2:
        return lambda *operands: reduce(_OF_TWO[name], operands)
    if count != 1 + (name in _OF_TWO):
        raise InputError(f"{name} takes {'two arguments' if name in _OF_TWO else 'one argument'}, but has {count}.")
    if name in _SPECIAL:
        from scipy import special

        return getattr(special, _SPECIAL[name])
    return _OF_TWO.get(name) or getattr(np, name)

"""Sums of logarithms, as logarithms of products: a term then costs one multiplication."""

from ulam.engine.lanes.builder import Builder
from ulam.engine.lanes.code import FLOAT, Code, Local, Value
from ulam.engine.lanes.elementwise import apply
from ulam.engine.lanes.program import Assign, View, constant

FEWEST = 32  # terms
LOGS = ("log", "log1p")
_DEEPEST = 8
_RANGE = 1e150


def total(b: Builder, x: View) -> View:
    """The sum of all elements, with any logarithms among their terms summed by themselves."""
    rest, sums = _split(b, x, 0)
    return b.map("add", _summed(b, rest), sums) if rest and sums else sums or _summed(b, x)


def _summed(b: Builder, x: View) -> View:
    return b.reduce("add", [x], range(len(x.shape)))


def _split(b: Builder, x: View, depth: int) -> tuple[View | None, View | None]:
    """`x` without its logarithms, and their sum. Either may be nothing."""
    op, operands = b.made.get(x, ("", ()))
    if op in LOGS:
        result = b.new((), x.dtype)
        b.block.append(Assign(result.spread(x.shape), op, operands, combine="add", initial=constant(0, x.dtype)))
        return None, result
    if depth < _DEEPEST and op in ("add", "sub"):
        (left, left_sum), (right, right_sum) = (_split(b, operand, depth + 1) for operand in operands)
        return (
            (_joined(b, op, left, right), _joined(b, op, left_sum, right_sum)) if left_sum or right_sum else (x, None)
        )
    if depth < _DEEPEST and op in ("neg", "mul"):
        factor, term = sorted((constant(-1, x.dtype), *operands)[-2:], key=lambda view: len(view.axes()))
        if not factor.axes() and (parts := _split(b, term, depth + 1))[1]:
            while factor.shape:
                factor = factor.pick(0, 0)
            return parts[0] and b.map("mul", factor, parts[0]), b.map("mul", factor, parts[1])
    return x, None


def _joined(b: Builder, op: str, x: View | None, y: View | None) -> View | None:
    if x and y:
        return b.map(op, x, y)
    return b.map("neg", y) if y and op == "sub" else x or y


class Product:
    """The running product of the operands of `log`; or for `log1p`, that product less 1, which keeps small terms."""

    def __init__(self, code: Code, op: str, varying: bool) -> None:
        zero, self._op, self._empty = code.constant(0, FLOAT), op, float(op == "log")
        zero = zero.spread() if varying else zero
        self._product, self._sum = Local(zero + self._empty), Local(zero)

    def take(self, x: Value) -> None:
        """Whenever the product would leave its range, or lose digits, its logarithm is taken and it starts again."""
        old = self._product.get()
        if self._op == "log":
            new = old * x
            is_sound = (new > 1 / _RANGE) & (new < _RANGE)
        else:
            new = old.fused(x + 1.0, x)
            is_sound = (new > -0.9) & (new < _RANGE)
        self._product.set(new)
        with x.code.when(~is_sound):
            self._sum.set(is_sound.choose(self._sum.get(), self.result(old) + apply(self._op, [x], FLOAT)))
            self._product.set(is_sound.choose(new, self._empty))

    def result(self, product: Value | None = None) -> Value:
        return self._sum.get() + apply(self._op, [product or self._product.get()], FLOAT)

"""`array[mask]` for a mask that depends on a parameter. Its length is unknown, so it keeps all elements."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ulam.targets.tracing.record import escape


class Selection(np.lib.mixins.NDArrayOperatorsMixin):
    """It can be used element by element, summed, and written back under the same mask."""

    def __init__(self, whole: Any, mask: Any) -> None:
        self._whole, self._mask = whole, mask

    def under(self, mask: Any) -> Any:
        if mask.array is not self._mask.array:
            self._refuse()
        return self._whole

    def _elementwise(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Selection:
        if any(not isinstance(x, Selection) and np.ndim(x) for x in inputs):
            self._refuse()
        return Selection(
            function(*(x.under(self._mask) if isinstance(x, Selection) else x for x in inputs)), self._mask
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.signature or kwargs or (out and out[0] is not self):
            self._refuse()
        result = self._elementwise(ufunc, inputs)
        if out:
            self._whole = result._whole
        return self if out else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.where, np.clip) and len(args) == 3 and not kwargs:
            return self._elementwise(function, args)
        if function not in (np.sum, np.mean) or len(args) > 1 or kwargs:
            self._refuse()
        return getattr(self, function.__name__)()

    def sum(self) -> Any:
        return np.where(self._mask, self._whole, 0).sum()

    def mean(self) -> Any:
        return self.sum() / self._mask.sum()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        escape("makes an array whose length depends on a parameter")

    __array__ = __len__ = __iter__ = __getitem__ = __bool__ = __float__ = _refuse
    shape = size = property(_refuse)

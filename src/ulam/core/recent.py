"""A small cache for compiled code."""

from collections.abc import Callable, Hashable
from threading import RLock


class Recent[Item]:
    """Keeps the `size` most recently used items. Safe to use from several threads."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._items: dict[Hashable, Item] = {}
        self._lock = RLock()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A copy starts empty."""
        return Recent, (self._size,)

    def find(self, key: Hashable) -> Item | None:
        with self._lock:
            return self.get(key, lambda: self._items[key]) if key in self._items else None

    def get(self, key: Hashable, make: Callable[[], Item]) -> Item:
        """Return the item for `key`, calling `make` if there is none."""
        with self._lock:
            item = self._items.pop(key, None)
            self._items[key] = item = make() if item is None else item
            if len(self._items) > self._size:
                del self._items[next(iter(self._items))]
            return item

"""A cache of bounded size."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class LruCache(Generic[Item]):
    """Keeps the items that were used last. Any thread may `get` at any time, but writers must take turns."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[Hashable, Item] = OrderedDict()

    def get(self, key: Hashable) -> Item | None:
        try:
            self._items.move_to_end(key)
            return self._items[key]
        except KeyError:
            return None

    def put(self, key: Hashable, item: Item) -> Item:
        self._items[key] = item
        if len(self._items) > self._capacity:
            self._items.popitem(last=False)
        return item

    def drop(self, key: Hashable, item: Item) -> None:
        """Does nothing if another item has taken its place."""
        if self._items.get(key) is item:
            del self._items[key]

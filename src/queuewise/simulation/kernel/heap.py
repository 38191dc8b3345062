"""A priority queue for compiled code."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, Variables, compiled_methods, integers, variables

NEVER = 2**62


@compiled_methods
class Heap(NamedTuple):
    """Gives back its items by smallest key, and of equal keys the smallest item."""

    keys: Integers
    items: Integers
    state: Variables

    def least_key(self) -> int:
        return self.keys[0] if self.state.length else NEVER

    def push(self, key: int, item: int) -> None:
        place = self.state.length
        self.state.length += 1
        while place and not self.precedes((place - 1) // 2, key, item):
            parent = (place - 1) // 2
            self.keys[place], self.items[place] = self.keys[parent], self.items[parent]
            place = parent
        self.keys[place], self.items[place] = key, item

    def pop(self) -> int:
        least: int = self.items[0]
        self.state.length -= 1
        length, place = self.state.length, 0
        key, item = self.keys[length], self.items[length]
        while 2 * place + 1 < length:
            child = 2 * place + 1
            if child + 1 < length and self.precedes(child + 1, self.keys[child], self.items[child]):
                child += 1
            if not self.precedes(child, key, item):
                break
            self.keys[place], self.items[place] = self.keys[child], self.items[child]
            place = child
        self.keys[place], self.items[place] = key, item
        return least

    def precedes(self, place: int, key: int, item: int) -> bool:
        return bool(self.keys[place] < key or (self.keys[place] == key and self.items[place] < item))


def empty_heap(capacity: int) -> Heap:
    return Heap(integers(capacity), integers(capacity), variables(length=0))

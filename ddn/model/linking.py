"""Groups things that share keys, as tables do their variables: the connected components of a hypergraph."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def linked(items: Iterable[Item], keys_of: Callable[[Item], Iterable[Hashable]]) -> list[list[Item]]:
    """Two items are in one group if a chain of shared keys joins them. The groups and their items keep their order.

    This is union-find with path halving. networkx has it too, but importing that takes longer than small commands do.
    """
    items = list(items)
    parents = list(range(len(items)))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    first_with: dict[Hashable, int] = {}
    for number, item in enumerate(items):
        for key in keys_of(item):
            parents[root(number)] = root(first_with.setdefault(key, number))
    groups: dict[int, list[Item]] = {}
    for number, item in enumerate(items):
        groups.setdefault(root(number), []).append(item)
    return list(groups.values())

"""Batching and sampling of iterables that may not fit in memory."""

import random
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield lists of up to `size` items, like `itertools.batched` in Python 3.12."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def sample_reservoir(items: Iterable[Item], size: int, seed: int) -> list[Item]:
    """Return a random sample of up to `size` items, in their original order.

    The sampled indices depend only on `size`, `seed` and the number of items.
    """
    draw_uniform = random.Random(seed).random
    reservoir: list[tuple[int, Item]] = []
    for index, item in enumerate(items):
        if index < size:
            reservoir.append((index, item))
        elif (slot := int(draw_uniform() * (index + 1))) < size:
            reservoir[slot] = index, item
    return [item for _, item in sorted(reservoir, key=lambda entry: entry[0])]


def to_text_iterable(texts: str | Iterable[Item]) -> Iterable[str | Item]:
    """Wrap a single string in a list, so that it is not iterated character by character."""
    return [texts] if isinstance(texts, str) else texts

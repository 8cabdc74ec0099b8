"""Changes a case, which is a tree of MessagePack values, in one place."""

import copy
import math
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

ChangeBytes = Callable[[bytes], bytes]

_FLOATS = (0.0, -1.0, 1e-6, 1e-3, 0.5, 1.0, 1e9, 1e-300, 1e300, math.inf, math.nan)


def mutate(case: Any, dice: Random, change_bytes: ChangeBytes) -> None:
    places = list(_places(case))
    values = [parent[key] for parent, key in places]
    weights = [4 + len(value) ** 0.5 if isinstance(value, bytes) else 1 for value in values]
    [(parent, key)] = dice.choices(places, weights)
    if dice.random() < 0.02:
        parent[key] = copy.deepcopy(dice.choice(values))
    else:
        parent[key] = _changed(parent[key], dice, change_bytes)


def _places(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])


def _changed(value: Any, dice: Random, change_bytes: ChangeBytes) -> Any:
    match value:
        case bool():
            return not value
        case int():
            edge = (1 << dice.randrange(65)) - dice.randrange(2)
            near = (value + dice.randint(-8, 8), value * 2, value // 2, dice.randrange(33))
            return min(max(dice.choice((*near, *near, 0, 1, -1, edge)), -1 << 63), (1 << 64) - 1)
        case float():
            return dice.choice((value * dice.uniform(0, 4), dice.choice(_FLOATS)))
        case bytes():
            return change_bytes(value)
        case str():
            return change_bytes(value.encode()).decode(errors="ignore")
        case [*_] if value:
            return _rearranged(value, dice)
    return value


def _rearranged(items: list[Any], dice: Random) -> list[Any]:
    """With one item dropped, repeated elsewhere or, if it is bytes, cut in two."""
    at, action = dice.randrange(len(items)), dice.randrange(4)
    item = items[at]
    if action == 0:
        del items[at]
    elif action > 1 and isinstance(item, bytes):
        cut = dice.randint(0, len(item))
        items[at : at + 1] = item[:cut], item[cut:]
    else:
        items.insert(dice.randint(0, len(items)), copy.deepcopy(item))
    return items

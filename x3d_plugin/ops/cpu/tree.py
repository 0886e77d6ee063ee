"""Bounding boxes over spatially ordered points: a tree with one vector of children per node.

Every cloud's entries lie level after level, each level padded to whole vectors. Level 0 holds the
points, as boxes of no extent. Entry `i` of a level bounds entries `16 i ... 16 i + 15` of the one
below, and its key is the lowest of theirs. Padding has an empty box and the key `EMPTY`.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange
from torch import Tensor

from .. import ranking
from .access import entry, load, pick
from .jit import Array, Vec, fan_out, inline, maximum, run, threads, worker
from .simd import LANES, lane_max, lane_min

DEPTH = 7  # LANES ** DEPTH exceeds ranking.MAX_POINTS
EMPTY = ranking.MASK
scramble, unscramble = inline(ranking.scramble), inline(ranking.unscramble)


class Tree(NamedTuple):
    box: Array  # (6, entries): the low corner, then the high corner
    key: Array  # (entries,): a point's index within its cloud, or the hash of that
    starts: Array  # (B, DEPTH + 1): the first entry of each level
    top: Array  # (B,): the level that fits one vector


@worker
def _lay_out(offset: Array, starts: Array, top: Array) -> int:
    entries = 0
    for cloud in range(len(offset)):
        count, level = offset[cloud] - (offset[cloud - 1] if cloud else 0), 0
        starts[cloud, 0] = entries
        while level == 0 or count > 1:
            count, level = (count + LANES - 1) // LANES, level + 1
            starts[cloud, level] = entries = entries + count * LANES
        top[cloud] = level - 1
    return entries


@worker
def _fill_clouds(
    part: int, parts: int, coord: Array, offset: Array, order: Array, hashed: bool,
    box: Array, key: Array, starts: Array, top: Array,
) -> None:  # fmt: skip
    entries = len(key)
    for cloud in range(part, len(offset), parts):
        first = offset[cloud - 1] if cloud else 0
        count = offset[cloud] - first
        for level in range(top[cloud] + 1):
            start = starts[cloud, level]
            for i in range(count):
                slot = np.uint64(start + i)
                if level == 0:
                    point = pick(order, first + i)
                    key[slot] = scramble(point - first) if hashed else point - first
                    for axis in range(3):
                        box[axis, slot] = box[axis + 3, slot] = entry(coord, point, 3, axis)
                else:
                    children = starts[cloud, level - 1] + i * LANES
                    key[slot] = lane_min(load(key, children))
                    for axis in range(3):
                        box[axis, slot] = lane_min(load(box, axis * entries + children))
                        box[axis + 3, slot] = lane_max(load(box, (axis + 3) * entries + children))
            for spare in range(start + count, starts[cloud, level + 1]):
                key[spare] = EMPTY
                for axis in range(3):
                    box[axis, spare], box[axis + 3, spare] = np.inf, -np.inf
            count = (count + LANES - 1) // LANES


@fan_out
def _fill(
    parts: int, coord: Array, offset: Array, order: Array, hashed: bool,
    box: Array, key: Array, starts: Array, top: Array,
) -> None:  # fmt: skip
    for part in prange(parts):
        _fill_clouds(np.int64(part), parts, coord, offset, order, hashed, box, key, starts, top)


def build(coord: Tensor, offset: Tensor, order: Tensor, hashed: bool = False) -> Tree:
    starts, top = np.empty((len(offset), DEPTH + 1), np.int64), np.empty(len(offset), np.int64)
    entries = _lay_out(offset.numpy(), starts, top)
    box, key = coord.new_empty((6, entries)), order.new_empty(entries)  # aligned, unlike NumPy's
    tree = Tree(box.numpy(), key.numpy(), starts, top)
    run(_fill, threads(len(offset)), coord, offset, order, hashed, *tree)
    return tree


@inline
def _gap(low: Any, high: Any, other_low: Any, other_high: Any) -> Vec:
    return maximum(maximum(low - other_high, other_low - high), 0)


@inline
def box_distance(box: tuple[Any, ...], other: tuple[Any, ...]) -> Vec:
    """Squared distances between boxes. Rounding is monotone, so no two points in them are closer."""
    x = _gap(box[0], box[3], other[0], other[3])
    y = _gap(box[1], box[4], other[1], other[4])
    z = _gap(box[2], box[5], other[2], other[5])
    return x * x + y * y + z * z


@inline
def boxes_at(box: Array, slot: int) -> tuple[Vec, ...]:
    """The vector of boxes from `slot` on."""
    n = box.shape[1]
    low = load(box, slot), load(box, n + slot), load(box, 2 * n + slot)
    return (*low, load(box, 3 * n + slot), load(box, 4 * n + slot), load(box, 5 * n + slot))


@inline
def box_at(box: Array, slot: int) -> tuple[Any, ...]:
    n = box.shape[1]
    low = pick(box, slot), pick(box, n + slot), pick(box, 2 * n + slot)
    return (*low, pick(box, 3 * n + slot), pick(box, 4 * n + slot), pick(box, 5 * n + slot))


@inline
def point_distance(a: tuple[Any, ...], b: tuple[Any, ...]) -> Vec:
    x, y, z = a[0] - b[0], a[1] - b[1], a[2] - b[2]
    return x * x + y * y + z * z

"""Exact farthest-point sampling that visits only the boxes a new sample can change."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from . import tree
from .access import entry, load, store
from .jit import Array, fan_out, inline, minimum, run, threads, worker
from .simd import LANES, bits, lane_max, lane_min, lowest_bit, where
from .tree import DEPTH, EMPTY, box_distance, boxes_at, point_distance


@inline
def _farthest(far: Array, key: Array, slot: int) -> tuple[float, int]:
    distance = load(far, slot)
    largest = lane_max(distance)
    return largest, lane_min(where(distance == largest, load(key, slot), EMPTY))


@worker
def _sample_clouds(
    part: int, parts: int, coord: Array, offset: Array, new_offset: Array, out: Array,
    box: Array, key: Array, starts: Array, top: Array, far: Array, pending: Array,
) -> None:  # fmt: skip
    """Above level 0, `far` and `key` describe the farthest unused point below an entry."""
    for cloud in range(part, len(offset), parts):
        first = offset[cloud - 1] if cloud else 0
        chosen = 0
        for sample in range(new_offset[cloud - 1] if cloud else 0, new_offset[cloud]):
            row = out[sample] = first + chosen
            x, y, z = entry(coord, row, 3, 0), entry(coord, row, 3, 1), entry(coord, row, 3, 2)
            level, node, entering = top[cloud], 0, True
            while True:
                slot = starts[cloud, level] + node * LANES
                if entering:
                    boxes, old = boxes_at(box, slot), load(far, slot)
                    is_chosen = load(key, slot) == chosen
                    if level == 0:
                        distance = minimum(old, point_distance(boxes, (x, y, z)))
                        store(far, slot, where(is_chosen, -1, distance))
                        todo = 0
                    else:
                        todo = bits((box_distance(boxes, (x, y, z, x, y, z)) < old) | is_chosen)
                else:
                    todo = pending[part, level]
                entering = todo != 0
                if entering:
                    pending[part, level] = todo & (todo - 1)
                    level, node = level - 1, node * LANES + lowest_bit(todo)
                    continue
                largest, point = _farthest(far, key, slot)
                if level == top[cloud]:
                    chosen = point
                    break
                level += 1
                parent = np.uint64(starts[cloud, level] + node)
                far[parent], key[parent] = largest, point
                node >>= 4


@fan_out
def _sample(
    parts: int, coord: Array, offset: Array, new_offset: Array, out: Array,
    box: Array, key: Array, starts: Array, top: Array, far: Array, pending: Array,
) -> None:  # fmt: skip
    for part in prange(parts):
        _sample_clouds(
            np.int64(part), parts, coord, offset, new_offset, out,
            box, key, starts, top, far, pending,
        )  # fmt: skip


def farthest_points(coord: Tensor, offset: Tensor, order: Tensor, new_offset: Tensor, total: int) -> Tensor:
    index = tree.build(coord, offset, order)
    far = np.where(index.key == EMPTY, -1, np.inf).astype(index.box.dtype)
    parts = threads(len(offset))
    pending = np.empty((parts, DEPTH + 2 * LANES), np.int64)  # rows on separate cache lines
    out = torch.empty(total, dtype=torch.int64)
    run(_sample, parts, coord, offset, new_offset, out, *index, far, pending)
    return out

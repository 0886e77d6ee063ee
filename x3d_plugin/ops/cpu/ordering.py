"""The k-d order: each aligned run of 16, 256, 4096... points is one cell of a k-d tree."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from .access import entry, pick
from .jit import Array, fan_out, inline, routine, run, threads, worker
from .simd import LANES

_SAMPLES = 24  # points that choose a cell's widest axis


@inline
def _partition(values: Array, order: Array, start: int, end: int, limit: float) -> int:
    """Move the values below `limit` to the front, without branching, and return where they end."""
    front = np.uint64(start)
    for i in range(np.uint64(start), np.uint64(end)):
        value, point = values[i], order[i]
        values[i], order[i] = values[front], order[front]
        values[front], order[front] = value, point
        front += np.uint64(value < limit)
    return int(np.int64(front))


@routine
def _select(values: Array, order: Array, start: int, end: int, middle: int) -> None:
    """Quickselect: afterwards no value before `middle` exceeds one from `middle` on."""
    state = start + end
    while start < middle < end:
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        size = end - start
        a = pick(values, start + (state * size >> 31))
        b, c = pick(values, start + size // 2), pick(values, end - 1)
        pivot = max(min(a, b), min(max(a, b), c))
        cut = _partition(values, order, start, end, pivot)
        if cut == start:  # the pivot is the smallest value: split off its equals
            cut = _partition(values, order, start, end, np.nextafter(pivot, np.inf))
            if cut >= middle:
                return
        if cut <= middle:
            start = cut
        else:
            end = cut


@routine
def _widest_axis(coord: Array, order: Array, start: int, end: int) -> int:
    widest, width = 0, -1.0
    for axis in range(3):
        low = high = entry(coord, pick(order, start), 3, axis)
        for i in range(start, end, max(1, (end - start) // _SAMPLES)):
            value = entry(coord, pick(order, i), 3, axis)
            low, high = min(low, value), max(high, value)
        if high - low > width:
            widest, width = axis, high - low
    return widest


@worker
def _order_clouds(part: int, parts: int, coord: Array, offset: Array, order: Array, values: Array) -> None:
    for cloud in range(part, len(offset), parts):
        first, last = offset[cloud - 1] if cloud else 0, offset[cloud]
        half = LANES
        while 2 * half < last - first:
            half *= 2
        while half >= LANES:
            for start in range(first, last - half, 2 * half):
                end = min(start + 2 * half, last)
                axis = _widest_axis(coord, order, start, end)
                for i in range(np.uint64(start), np.uint64(end)):
                    values[i] = entry(coord, order[i], 3, axis)
                _select(values, order, start, end, start + half)
            half //= 2


@fan_out
def _order(parts: int, coord: Array, offset: Array, order: Array, values: Array) -> None:
    for part in prange(parts):
        _order_clouds(np.int64(part), parts, coord, offset, order, values)


def spatial_order(coord: Tensor, offset: Tensor) -> Tensor:
    order = torch.arange(len(coord), dtype=torch.int32)
    values = torch.empty(len(coord), dtype=torch.float64)
    run(_order, threads(len(offset)), coord, offset, order, values)
    return order

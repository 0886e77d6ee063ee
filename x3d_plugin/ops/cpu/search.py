"""Ball query and kNN: sixteen nearby queries, one per lane, walk the tree together.

Each lane keeps its K best candidates sorted: by key for a ball query, where `distances` is None,
and by distance, then key, for kNN.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from . import tree
from .access import entry, load, pick, store
from .jit import Array, Vec, fan_out, inline, maximum, minimum, routine, run, threads, worker
from .memory import empty
from .simd import LANES, bits, lane_max, lane_min, lowest_bit, splat, where
from .tree import DEPTH, EMPTY, box_at, box_distance, boxes_at, point_distance, unscramble

_RUN = 8  # groups of queries that a thread takes in a row
_GAP = 128  # vectors between two threads' scratch, or prefetching makes them share lines


@inline
def _precedes(distance: Vec, key: Any, other_distance: Vec, other_key: Vec) -> Vec:
    return (distance < other_distance) | ((distance == other_distance) & (key < other_key))


@inline
def _wanted(distance: Vec, key: int, limit: Any, last: int, keys: Array, distances: Array) -> Vec:
    """The lanes whose list a candidate, or the best that a box might hold, would enter."""
    if distances is None:
        return (distance < limit) & (key < load(keys, last))
    return _precedes(distance, key, load(distances, last), load(keys, last))


@inline
def _next_candidate(
    queries: Any, todo: int, slot: int, box: Array, key: Array, limit: Any,
    last: int, keys: Array, distances: Array,
) -> tuple[tuple[Vec, Vec], int]:  # fmt: skip
    """The lowest point in `todo` as (distance, key), empty where unwanted; and the rest of `todo`."""
    point = slot + (lowest_bit(todo) & LANES - 1)
    distance, rank = (point_distance(queries, box_at(box, point)), pick(key, point) if todo else EMPTY)
    wanted = _wanted(distance, rank, limit, last, keys, distances) & (splat(key, rank) < EMPTY)
    candidate = where(wanted, distance, np.inf), where(wanted, splat(key, rank), EMPTY)
    return candidate, todo & (todo - 1)


@inline
def _in_order(a: tuple[Vec, Vec], b: tuple[Vec, Vec], distances: Array) -> tuple[Any, Any]:
    if distances is None:
        return (a[0], minimum(a[1], b[1])), (b[0], maximum(a[1], b[1]))
    swap = _precedes(b[0], b[1], a[0], a[1])
    low = where(swap, b[0], a[0]), where(swap, b[1], a[1])
    return low, (where(swap, a[0], b[0]), where(swap, a[1], b[1]))


@routine
def _scan_leaf(
    queries: Any, todo: int, slot: int, box: Array, key: Array, limit: Any,
    first: int, last: int, keys: Array, distances: Array,
) -> None:  # fmt: skip
    """Insertion sort, four candidates to a pass over the lists."""
    while todo:
        a, todo = _next_candidate(queries, todo, slot, box, key, limit, last, keys, distances)
        b, todo = _next_candidate(queries, todo, slot, box, key, limit, last, keys, distances)
        c, todo = _next_candidate(queries, todo, slot, box, key, limit, last, keys, distances)
        d, todo = _next_candidate(queries, todo, slot, box, key, limit, last, keys, distances)
        for place in range(first, last + 1, LANES):
            if not bits(minimum(minimum(a[1], b[1]), minimum(c[1], d[1])) < EMPTY):
                break
            held = a[0] if distances is None else load(distances, place), load(keys, place)
            held, a = _in_order(held, a, distances)
            held, b = _in_order(held, b, distances)
            held, c = _in_order(held, c, distances)
            held, d = _in_order(held, d, distances)
            store(keys, place, held[1])
            if distances is not None:
                store(distances, place, held[0])


@routine
def _walk(
    queries: Any, box: Array, key: Array, starts: Array, cloud: int, top: int, limit: Any,
    first: int, last: int, keys: Array, distances: Array, pending: Array, part: int,
) -> None:  # fmt: skip
    """Depth first, the most promising child first, so that full lists prune the rest."""
    x, y, z = queries
    hull = lane_min(x), lane_min(y), lane_min(z), lane_max(x), lane_max(y), lane_max(z)
    level, node, entering = top, 0, True
    while level <= top:
        slot = starts[cloud, level] + node * LANES
        near, lowest = box_distance(boxes_at(box, slot), hull), load(key, slot)
        if distances is None:
            open_ = (near < limit) & (lowest < lane_max(load(keys, last)))
        else:
            open_ = (near <= lane_max(load(distances, last))) & (lowest < EMPTY)
        if level == 0:
            _scan_leaf(queries, bits(open_), slot, box, key, limit, first, last, keys, distances)
        else:
            state = (part * (DEPTH + _GAP) + level) * LANES
            if not entering:
                open_ = open_ & (load(pending, state) < EMPTY)
            entering = False
            while bits(open_) and not entering:
                priority = where(open_, lowest, EMPTY)
                if distances is not None:
                    closest = near == lane_min(where(open_, near, np.inf))
                    priority = where(closest, priority, EMPTY)
                best = priority == lane_min(priority)
                child = lowest_bit(bits(best))
                waiting = where(best, EMPTY, where(open_, lowest, EMPTY))
                open_ = waiting < EMPTY
                distance = box_distance(box_at(box, slot + child), (x, y, z, x, y, z))
                if bits(_wanted(distance, pick(key, slot + child), limit, last, keys, distances)):
                    store(pending, state, waiting)
                    level, node, entering = level - 1, node * LANES + child, True
            if entering:
                continue
        level, node, entering = level + 1, node >> 4, False


@worker
def _search_groups(
    part: int, parts: int, coord: Array, offset: Array, box: Array, key: Array, starts: Array,
    top: Array, query: Array, query_offset: Array, query_order: Array, radius: Any, hashed: bool,
    keys: Array, distances: Array, pending: Array, index: Array, measure: Array,
) -> None:  # fmt: skip
    """Fill `index`, and `measure` with offsets over the radius (ball) or squared distances."""
    k = index.shape[1]
    first = part * (k + _GAP) * LANES
    last = first + (k - 1) * LANES
    group = -1
    for cloud in range(len(offset)):
        base, end = offset[cloud - 1] if cloud else 0, query_offset[cloud]
        for start in range(query_offset[cloud - 1] if cloud else 0, end, LANES):
            group += 1
            if group // _RUN % parts != part:
                continue
            for lane in range(LANES):
                keys[first + lane] = query_order[min(start + lane, end - 1)]
            rows = load(keys, first)
            queries = entry(query, rows, 3, 0), entry(query, rows, 3, 1), entry(query, rows, 3, 2)
            for place in range(first, last + 1, LANES):
                store(keys, place, splat(keys, EMPTY))
                if distances is not None:
                    store(distances, place, splat(distances, np.inf))
            _walk(
                queries, box, key, starts, cloud, top[cloud], radius * radius,
                first, last, keys, distances, pending, part,
            )  # fmt: skip
            for lane in range(min(LANES, end - start)):
                row: Any = np.uint64(query_order[start + lane])
                x, y, z = query[row, 0], query[row, 1], query[row, 2]
                head = pick(keys, first + lane)
                for j in range(k):
                    place = first + j * LANES + lane
                    found = pick(keys, place)
                    found = found if found != EMPTY else head if head != EMPTY else 0
                    point = index[row, np.uint64(j)] = base + (unscramble(found) if hashed else found)
                    if distances is None:
                        at = np.uint64(3 * j)
                        measure[row, at] = entry(coord, point, 3, 0) - x
                        measure[row, at + np.uint64(1)] = entry(coord, point, 3, 1) - y
                        measure[row, at + np.uint64(2)] = entry(coord, point, 3, 2) - z
                    else:
                        measure[row, np.uint64(j)] = pick(distances, place)
                if distances is None:
                    for column in range(np.uint64(3 * k)):
                        measure[row, column] /= radius


@fan_out
def _search(
    parts: int, coord: Array, offset: Array, box: Array, key: Array, starts: Array,
    top: Array, query: Array, query_offset: Array, query_order: Array, radius: Any, hashed: bool,
    keys: Array, distances: Array, pending: Array, index: Array, measure: Array,
) -> None:  # fmt: skip
    for part in prange(parts):
        _search_groups(
            np.int64(part), parts, coord, offset, box, key, starts, top, query, query_offset,
            query_order, radius, hashed, keys, distances, pending, index, measure,
        )  # fmt: skip


def _neighbours(
    support: tuple[Tensor, Tensor, Tensor],
    queries: tuple[Tensor, Tensor, Tensor],
    k: int,
    radius: float | None,
    hashed: bool,
) -> tuple[Tensor, Tensor]:
    boxes = tree.build(*support, hashed)
    real, count = boxes.box.dtype, len(queries[0])
    parts = threads(count // (_RUN * LANES))
    keys = torch.empty(parts * (k + _GAP) * LANES, dtype=torch.int32)
    distances = support[0].new_empty(len(keys)) if radius is None else None
    pending = keys.new_empty(parts * (DEPTH + _GAP) * LANES)
    index = empty(keys, count, k)
    measure = empty(support[0], count, k, *(() if radius is None else (3,)))
    run(
        _search, parts, *support[:2], *boxes, *queries, real.type(radius or 0), hashed,
        keys, distances, pending, index, measure.flatten(1),
    )  # fmt: skip
    return index, measure


def ball_query(
    coord: Tensor, offset: Tensor, order: Tensor,
    query: Tensor, query_offset: Tensor, query_order: Tensor, k: int, radius: float, hashed: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    queries = query, query_offset, query_order
    return _neighbours((coord, offset, order), queries, k, radius, hashed)


def knn(
    coord: Tensor, offset: Tensor, order: Tensor,
    query: Tensor, query_offset: Tensor, query_order: Tensor, k: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    queries = query, query_offset, query_order
    return _neighbours((coord, offset, order), queries, k, None, False)

"""Ball query and kNN: a tile of nearby queries visits only the tiles whose box could serve it.

Each query keeps its K lowest int64 keys: a rank for a ball query, distance and index for kNN.
Cloud `b`'s first tile is number `start // TILE + b`, so no table of tiles has to be built.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import ranking
from .launch import cloud_span, distance_of, gap, launch, load_points, sortable, squared_length  # fmt: skip

_TILE = 32
_MASK = tl.constexpr(ranking.MASK)
_FIRST, _SECOND = tl.constexpr(ranking.FIRST), tl.constexpr(ranking.SECOND)
_UNDO_FIRST, _UNDO_SECOND = (tl.constexpr(ranking.FIRST_INVERSE), tl.constexpr(ranking.SECOND_INVERSE))
_VACANT = tl.constexpr(0x7F800000 << 32)  # an infinite distance; slot j starts at `_VACANT + j`
_NEVER = tl.constexpr((1 << 63) - 1)


@triton.jit
def _mix(value: tl.tensor, first: tl.constexpr, second: tl.constexpr) -> tl.tensor:
    """`ranking.scramble` or its inverse, by the multipliers given."""
    mixed = value.to(tl.int64) * first & _MASK
    return (mixed ^ mixed >> 16) * second & _MASK


@triton.jit
def _own_tile(offset: tl.tensor, clouds: tl.tensor, TILE: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's cloud, and its first and the cloud's last place in the spatial order."""
    tile = tl.program_id(0)
    cloud, beyond = clouds * 0, clouds
    while beyond - cloud > 1:
        middle = (cloud + beyond) // 2
        reached = tl.load(offset + middle - 1) // TILE + middle <= tile
        cloud, beyond = tl.where(reached, middle, cloud), tl.where(reached, beyond, middle)
    start, end = cloud_span(offset, cloud)
    return cloud, start + (tile - start // TILE - cloud) * TILE, end


@triton.jit(do_not_specialize=["clouds"])
def _bound_tiles(
    coord: tl.tensor, offset: tl.tensor, order: tl.tensor, boxes: tl.tensor, lowest: tl.tensor,
    clouds: tl.tensor, HASHED: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    cloud, first, end = _own_tile(offset, clouds, TILE)
    start, _ = cloud_span(offset, cloud)
    rows = tl.load(order + tl.minimum(first + tl.arange(0, TILE), end - 1))
    x, y, z = load_points(coord, rows)
    box = boxes + tl.program_id(0) * 6
    tl.store(box, tl.min(x, 0))
    tl.store(box + 1, tl.min(y, 0))
    tl.store(box + 2, tl.min(z, 0))
    tl.store(box + 3, tl.max(x, 0))
    tl.store(box + 4, tl.max(y, 0))
    tl.store(box + 5, tl.max(z, 0))
    rank = rows - start
    if HASHED:
        rank = _mix(rank, _FIRST, _SECOND)
    tl.store(lowest + tl.program_id(0), tl.min(rank, 0))


@triton.jit
def _box_distance(
    boxes: tl.tensor,
    tiles: tl.tensor,
    ax: tl.tensor,
    ay: tl.tensor,
    az: tl.tensor,
    bx: tl.tensor,
    by: tl.tensor,
    bz: tl.tensor,
) -> tl.tensor:
    lx, ly, lz = load_points(boxes, 2 * tiles)
    hx, hy, hz = load_points(boxes, 2 * tiles + 1)
    return squared_length(gap(lx, hx, ax, bx), gap(ly, hy, ay, by), gap(lz, hz, az, bz))


@triton.jit
def _key(distance: tl.tensor, rank: tl.tensor, limit: tl.tensor, BALL: tl.constexpr) -> tl.tensor:
    if BALL:
        key = tl.where(distance < limit, rank, _NEVER)
    else:
        key = sortable(distance, rank)
    return key


@triton.jit
def _nearest_tile(boxes: tl.tensor, count: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    nearest = tl.full([512], _NEVER, tl.int64)
    first = count * 0
    while first < count:
        tiles = tl.minimum(first + tl.arange(0, 512), count - 1)
        nearest = tl.minimum(nearest, sortable(_box_distance(boxes, tiles, x, y, z, x, y, z), tiles))
        first += 512
    return tl.min(nearest, 0) & _MASK


@triton.jit
def _admit(best: tl.tensor, worst: tl.tensor, keys: tl.tensor) -> tuple[tl.tensor, ...]:
    """Let each row's lowest new key replace its highest kept one, until none is lower."""
    low = tl.min(keys, 1)
    while tl.max((low < worst).to(tl.int32), 0) > 0:
        best = tl.where(best == worst[:, None], tl.minimum(low, worst)[:, None], best)
        keys = tl.where(keys == low[:, None], _NEVER, keys)
        worst, low = tl.max(best, 1), tl.min(keys, 1)
    return best, worst


@triton.jit(do_not_specialize=["clouds"])
def _search(
    coord: tl.tensor, offset: tl.tensor, order: tl.tensor, boxes: tl.tensor, lowest: tl.tensor,
    query: tl.tensor, query_offset: tl.tensor, query_order: tl.tensor, index: tl.tensor, measure: tl.tensor,
    clouds: tl.tensor, radius: tl.tensor,
    K: tl.constexpr, SLOTS: tl.constexpr, BALL: tl.constexpr, HASHED: tl.constexpr,
    TILE: tl.constexpr,
) -> None:  # fmt: skip
    cloud, first, last = _own_tile(query_offset, clouds, TILE)
    if first >= last:
        return
    lanes, slots = tl.arange(0, TILE), tl.arange(0, SLOTS)
    rows = tl.load(query_order + tl.minimum(first + lanes, last - 1)).to(tl.int64)
    x, y, z = load_points(query, rows)
    ax, ay, az = tl.min(x, 0), tl.min(y, 0), tl.min(z, 0)
    bx, by, bz = tl.max(x, 0), tl.max(y, 0), tl.max(z, 0)
    qx, qy, qz = x[:, None], y[:, None], z[:, None]
    reach = tl.full([], radius, tl.float32)
    limit = reach * reach
    start, end = cloud_span(offset, cloud)
    boxes += (start // TILE + cloud) * 6
    lowest += start // TILE + cloud
    count = (end - start + TILE - 1) // TILE
    groups = (count + TILE - 1) // TILE

    best = tl.where(slots < K, slots.to(tl.int64) + _VACANT, -1)[None, :]
    best += tl.zeros([TILE, SLOTS], tl.int64)
    worst = tl.max(best, 1)
    group = count * 0
    if not BALL:  # start nearby, so that the rest is pruned
        sx, sy, sz = load_points(query, tl.load(query_order + first))
        group = _nearest_tile(boxes, count, sx, sy, sz) // TILE
    final = group + groups
    while group < final:
        base = group % groups * TILE
        tiles = tl.minimum(base + lanes, count - 1)
        ranks = tl.load(lowest + tiles)
        near = _key(_box_distance(boxes, tiles, ax, ay, az, bx, by, bz), ranks, limit, BALL)
        if tl.min(near, 0) < tl.max(worst, 0):
            distance = _box_distance(boxes, tiles[None, :], qx, qy, qz, qx, qy, qz)
            bound = _key(distance, ranks[None, :], limit, BALL)
            bound = tl.where((base + lanes < count)[None, :], bound, _NEVER)
            hope = tl.min(tl.where(bound < worst[:, None], bound, _NEVER), 0)
            brightest = tl.min(hope, 0)
            while brightest < _NEVER:
                lane = tl.min(tl.where(hope == brightest, lanes, TILE), 0)
                places = start + (base + lane) * TILE + lanes
                points = tl.load(order + tl.minimum(places, end - 1))
                px, py, pz = load_points(coord, points[None, :])
                rank = points - start
                if HASHED:
                    rank = _mix(rank, _FIRST, _SECOND)
                keys = _key(squared_length(px - qx, py - qy, pz - qz), rank[None, :], limit, BALL)
                best, worst = _admit(best, worst, tl.where((places < end)[None, :], keys, _NEVER))
                bound = tl.where((lanes == lane)[None, :], _NEVER, bound)
                hope = tl.min(tl.where(bound < worst[:, None], bound, _NEVER), 0)
                brightest = tl.min(hope, 0)
        group += 1

    best = tl.where(best < 0, _NEVER, best)
    head = tl.min(best, 1) & _MASK
    own = first + lanes < last
    for j in range(K):
        key = tl.min(best, 1)
        best = tl.where(best == key[:, None], _NEVER, best)
        found = tl.where(key < _VACANT, key & _MASK, head)
        if HASHED:
            found = _mix(found, _UNDO_SECOND, _UNDO_FIRST)
        edge = rows * K + j
        tl.store(index + edge, (start + found).to(tl.int32), mask=own)
        if BALL:
            nx, ny, nz = load_points(coord, start + found)
            radii = tl.zeros([TILE], tl.float32) + reach
            tl.store(measure + edge * 3, tl.div_rn(nx - x, radii), mask=own)
            tl.store(measure + edge * 3 + 1, tl.div_rn(ny - y, radii), mask=own)
            tl.store(measure + edge * 3 + 2, tl.div_rn(nz - z, radii), mask=own)
        else:
            tl.store(measure + edge, distance_of(key), mask=own)


def _neighbours(
    support: tuple[Tensor, Tensor, Tensor], queries: tuple[Tensor, Tensor, Tensor],
    k: int, radius: float | None, hashed: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    coord, offset, _ = support
    clouds, count = len(offset), len(queries[0])
    tiles = len(coord) // _TILE + clouds
    bounds = coord.new_empty((tiles, 6)), offset.new_empty(tiles)
    launch(_bound_tiles, (tiles,), *support, *bounds, clouds, HASHED=hashed, TILE=_TILE, num_warps=1)
    index = torch.empty((count, k), dtype=torch.int32, device=coord.device)
    measure = coord.new_empty((count, k) if radius is None else (count, k, 3))
    launch(
        _search, (count // _TILE + clouds,), *support, *bounds, *queries, index, measure,
        clouds, float(radius or 0), K=k, SLOTS=triton.next_power_of_2(max(k, 2)),
        BALL=radius is not None, HASHED=hashed, TILE=_TILE, exact=True,
    )  # fmt: skip
    return index, measure


def ball_query(
    coord: Tensor, offset: Tensor, order: Tensor,
    query: Tensor, query_offset: Tensor, query_order: Tensor, k: int, radius: float, hashed: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return _neighbours((coord, offset, order), (query, query_offset, query_order), k, radius, hashed)


def knn(
    coord: Tensor, offset: Tensor, order: Tensor,
    query: Tensor, query_offset: Tensor, query_order: Tensor, k: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return _neighbours((coord, offset, order), (query, query_offset, query_order), k, None, False)

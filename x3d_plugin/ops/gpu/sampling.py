"""Exact farthest-point sampling: one program per cloud, with its buckets' boxes in registers.

A new sample updates only the buckets whose box is nearer to it than their farthest point.
The number of buckets is fixed and their size follows the cloud's.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import cloud_span, distance_of, gap, launch, load_points, sortable, squared_length  # fmt: skip

_BUCKETS, _TILE = 512, 256
_LAST = tl.constexpr(0x7FFFFFFF)  # keys hold `row ^ _LAST`, so that the largest has the lowest row


@triton.jit
def _pack_bucket(
    coord: tl.tensor,
    order: tl.tensor,
    packed: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Write each point's x, y, z and an infinite distance in spatial order, and return their box."""
    lx, ly, lz = load_points(coord, tl.load(order + first))
    hx, hy, hz = lx, ly, lz
    while first < end:
        slots = first + tl.arange(0, TILE)
        x, y, z = load_points(coord, tl.load(order + tl.minimum(slots, end - 1)))
        tl.store(packed + slots * 4, x, mask=slots < end)
        tl.store(packed + slots * 4 + 1, y, mask=slots < end)
        tl.store(packed + slots * 4 + 2, z, mask=slots < end)
        tl.store(packed + slots * 4 + 3, tl.full([TILE], float("inf"), tl.float32), mask=slots < end)
        lx, hx = tl.minimum(lx, tl.min(x, 0)), tl.maximum(hx, tl.max(x, 0))
        ly, hy = tl.minimum(ly, tl.min(y, 0)), tl.maximum(hy, tl.max(y, 0))
        lz, hz = tl.minimum(lz, tl.min(z, 0)), tl.maximum(hz, tl.max(z, 0))
        first += TILE
    return lx, ly, lz, hx, hy, hz


@triton.jit
def _update_bucket(
    order: tl.tensor, packed: tl.tensor, first: tl.tensor, end: tl.tensor,
    chosen: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, TILE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Lower the bucket's distances for a new sample, and return its farthest point's key."""
    farthest = tl.full([TILE], -1, tl.int64)
    while first < end:
        slots = first + tl.arange(0, TILE)
        inside, at = slots < end, packed + slots * 4
        rows = tl.load(order + slots, mask=inside, other=0)
        dx = tl.load(at, mask=inside, other=0.0) - x
        dy = tl.load(at + 1, mask=inside, other=0.0) - y
        dz = tl.load(at + 2, mask=inside, other=0.0) - z
        far = tl.minimum(tl.load(at + 3, mask=inside, other=-1.0), squared_length(dx, dy, dz))
        far = tl.where(rows == chosen, -1.0, far)
        tl.store(at + 3, far, mask=inside)
        farthest = tl.maximum(farthest, sortable(far, rows ^ _LAST))
        first += TILE
    return tl.max(farthest, 0)


@triton.jit
def _sample(
    coord: tl.tensor, offset: tl.tensor, order: tl.tensor, new_offset: tl.tensor, packed: tl.tensor,
    out: tl.tensor, BUCKETS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    start, end = cloud_span(offset, tl.program_id(0))
    sample, last_sample = cloud_span(new_offset, tl.program_id(0))
    size = (end - start + BUCKETS * TILE - 1) // (BUCKETS * TILE) * TILE
    buckets = tl.arange(0, BUCKETS)
    lx = tl.zeros([BUCKETS], tl.float32)
    ly, lz, hx, hy, hz = lx, lx, lx, lx, lx
    first = start
    while first < end:
        ax, ay, az, bx, by, bz = _pack_bucket(
            coord, order, packed, first, tl.minimum(first + size, end), TILE
        )
        here = start + buckets * size == first
        lx, ly, lz = tl.where(here, ax, lx), tl.where(here, ay, ly), tl.where(here, az, lz)
        hx, hy, hz = tl.where(here, bx, hx), tl.where(here, by, hy), tl.where(here, bz, hz)
        first += size
    used = start + buckets * size < end
    best = tl.where(used, sortable(lx * 0.0 + float("inf"), (buckets * 0 + start) ^ _LAST), -1)
    while sample < last_sample:
        tl.debug_barrier()  # another thread may have written the distances that this one reads
        top = tl.max(best, 0)
        chosen = (top & _LAST) ^ _LAST
        tl.store(out + sample, chosen)
        x, y, z = load_points(coord, chosen)
        near = squared_length(gap(lx, hx, x, x), gap(ly, hy, y, y), gap(lz, hz, z, z))
        todo = tl.where(used & ((near < distance_of(best)) | (best == top)), buckets, BUCKETS)
        bucket = tl.min(todo, 0)
        while bucket < BUCKETS:
            first = start + bucket * size
            farthest = _update_bucket(
                order, packed, first, tl.minimum(first + size, end), chosen, x, y, z, TILE
            )
            best = tl.where(buckets == bucket, farthest, best)
            bucket = tl.min(tl.where(todo > bucket, todo, BUCKETS), 0)
        sample += 1


def farthest_points(coord: Tensor, offset: Tensor, order: Tensor, new_offset: Tensor, total: int) -> Tensor:
    out = torch.empty(total, dtype=torch.int64, device=coord.device)
    launch(
        _sample, (len(offset),), coord, offset, order, new_offset, coord.new_empty((len(coord), 4)),
        out, BUCKETS=_BUCKETS, TILE=_TILE, exact=True,
    )  # fmt: skip
    return out

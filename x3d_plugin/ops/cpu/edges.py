"""A gather fused with its arithmetic on edges, for widths of whole vectors.

Backward, each thread scatters into its own copy of the points' gradient, and the copies are summed.
"""

import numpy as np
from numba import prange
from torch import Tensor

from .access import add_to_channels, load, pick, prefetch, store
from .jit import Array, fan_out, inline, run, share, threads, worker
from .memory import empty
from .simd import LANES, fma, splat

_AHEAD = 12  # edges


@inline
def _point(index: Array, edge: int, rows: Array, first: int) -> int:
    """An edge's row of `rows`, counted from `first`. That of a later edge is prefetched."""
    width = rows.shape[1]
    coming = first + pick(index, min(edge + _AHEAD, index.size - 1))
    for c in range(0, width, LANES):
        prefetch(rows, coming * width + c)
    return first + pick(index, edge)


@worker
def _join_rows(
    part: int, parts: int, feat: Array, edges: Array, centre: Array, index: Array, multiply: bool, out: Array
) -> None:
    k, width = index.shape[1], feat.shape[1]
    low, high = share(part, parts, len(index))
    for row in range(low, high):
        for edge in range(row * k, row * k + k):
            point = _point(index, edge, feat, 0)
            for c in range(0, width, LANES):
                f, e = load(feat, point * width + c), load(edges, edge * width + c)
                e = f * e if multiply else f + e
                store(out, edge * width + c, e + load(centre, row * width + c) if len(centre) else e)


@fan_out
def _join(
    parts: int, feat: Array, edges: Array, centre: Array, index: Array, multiply: bool, out: Array
) -> None:
    for part in prange(parts):
        _join_rows(np.int64(part), parts, feat, edges, centre, index, multiply, out)


@worker
def _unjoin_rows(
    part: int, parts: int, grad: Array, feat: Array, edges: Array, index: Array,
    grad_feat: Array, grad_edges: Array, grad_centre: Array,
) -> None:  # fmt: skip
    k, width, own = index.shape[1], grad_feat.shape[1], part * len(grad_feat) // parts
    low, high = share(part, parts, len(index))
    for row in range(low, high):
        for edge in range(row * k, row * k + k):
            point = _point(index, edge, grad_feat, own)
            for c in range(0, width, LANES):
                g = load(grad, edge * width + c)
                add_to_channels(grad_centre, row, width, c, g)
                if len(edges):
                    store(grad_edges, edge * width + c, g * load(feat, (point - own) * width + c))
                    g = g * load(edges, edge * width + c)
                add_to_channels(grad_feat, point, width, c, g)


@fan_out
def _unjoin(
    parts: int, grad: Array, feat: Array, edges: Array, index: Array,
    grad_feat: Array, grad_edges: Array, grad_centre: Array,
) -> None:  # fmt: skip
    for part in prange(parts):
        _unjoin_rows(np.int64(part), parts, grad, feat, edges, index, grad_feat, grad_edges, grad_centre)


@worker
def _attend_rows(
    part: int, parts: int, feat: Array, edges: Array, weights: Array, index: Array, out: Array
) -> None:
    k, width, heads = index.shape[1], feat.shape[1], weights.shape[2]
    low, high = share(part, parts, len(index))
    for row in range(low, high):
        for edge in range(row * k, row * k + k):
            point = _point(index, edge, feat, 0)
            for head in range(0, heads, LANES):
                w = load(weights, edge * heads + head)
                for c in range(head, width, heads):
                    e = load(feat, point * width + c) + load(edges, edge * width + c)
                    add_to_channels(out, row, width, c, w * e)


@fan_out
def _attend(parts: int, feat: Array, edges: Array, weights: Array, index: Array, out: Array) -> None:
    for part in prange(parts):
        _attend_rows(np.int64(part), parts, feat, edges, weights, index, out)


@worker
def _unattend_rows(
    part: int, parts: int, grad: Array, feat: Array, edges: Array, weights: Array, index: Array,
    grad_feat: Array, grad_edges: Array, grad_weights: Array,
) -> None:  # fmt: skip
    k, width, heads = index.shape[1], feat.shape[1], weights.shape[2]
    low, high = share(part, parts, len(index))
    for row in range(low, high):
        for edge in range(row * k, row * k + k):
            point, target = _point(index, edge, feat, 0), _point(index, edge, grad_feat, part * len(feat))
            for head in range(0, heads, LANES):
                w, total = load(weights, edge * heads + head), splat(feat, 0)
                for c in range(head, width, heads):
                    g = load(grad, row * width + c)
                    total = fma(g, load(feat, point * width + c) + load(edges, edge * width + c), total)
                    store(grad_edges, edge * width + c, g * w)
                    add_to_channels(grad_feat, target, width, c, g * w)
                store(grad_weights, edge * heads + head, total)


@fan_out
def _unattend(
    parts: int, grad: Array, feat: Array, edges: Array, weights: Array, index: Array,
    grad_feat: Array, grad_edges: Array, grad_weights: Array,
) -> None:  # fmt: skip
    for part in prange(parts):
        _unattend_rows(
            np.int64(part), parts, grad, feat, edges, weights, index, grad_feat, grad_edges, grad_weights
        )


def _copies(grad: Tensor, index: Tensor, points: int) -> tuple[int, Tensor]:
    """Threads and their zeroed gradients of the points, which together are no larger than the edges'."""
    parts = threads(index.numel() // points)
    return parts, empty(grad, parts * points, grad.shape[-1]).zero_()


def join(feat: Tensor, edges: Tensor, centre: Tensor | None, index: Tensor, multiply: bool) -> Tensor:
    feat, out = feat.contiguous(), empty(edges, *edges.shape)
    centre = feat[:0] if centre is None else centre.contiguous()
    run(_join, threads(out.numel() >> 14), feat, edges.contiguous(), centre, index, multiply, out)
    return out


def join_backward(
    grad: Tensor, feat: Tensor | None, edges: Tensor | None, index: Tensor, points: int
) -> tuple[Tensor, Tensor, Tensor]:
    grad, (parts, grad_feat) = grad.contiguous(), _copies(grad, index, points)
    factors = (grad_feat[:0], grad[:0]) if feat is None or edges is None else (feat, edges)
    grads = empty(grad, *factors[1].shape), grad.new_zeros((len(grad), grad.shape[2]))
    run(_unjoin, parts, grad, *(factor.contiguous() for factor in factors), index, grad_feat, *grads)
    return grad_feat.view(parts, points, -1).sum(0), *grads


def attend(feat: Tensor, edges: Tensor, weights: Tensor, index: Tensor) -> Tensor:
    out, inputs = feat.new_zeros((len(index), feat.shape[1])), (feat, edges, weights)
    run(_attend, threads(edges.numel() >> 14), *(part.contiguous() for part in inputs), index, out)
    return out


def attend_backward(
    grad: Tensor, feat: Tensor, edges: Tensor, weights: Tensor, index: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    (parts, grad_feat), inputs = _copies(grad, index, len(feat)), (grad, feat, edges, weights)
    grads = empty(edges, *edges.shape), empty(weights, *weights.shape)
    run(_unattend, parts, *(part.contiguous() for part in inputs), index, grad_feat, *grads)
    return grad_feat.view(parts, *feat.shape).sum(0), *grads

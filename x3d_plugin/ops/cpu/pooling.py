"""Fused edge pooling. A part that is None is compiled out.

The backward pass gives each thread its own channels, so it has no races and repeats exactly.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from ..backend import WIDE_REGISTERS
from .access import add_to_channels, channels, entry, load, load_first, load_int32, pick, prefetch, store
from .jit import Array, Vec, fan_out, inline, maximum, run, share, threads, worker  # fmt: skip
from .memory import empty, trimmed, whole_vectors
from .simd import LANES, bit_length, bits, fma, splat, where, zeros


@inline
def _offset(delta: Array, edge: Any) -> tuple[Any, ...]:
    return entry(delta, edge, 3, 0), entry(delta, edge, 3, 1), entry(delta, edge, 3, 2)


@inline
def _weights(maps: Array, row: Any, c: int, zero: Vec) -> tuple[Vec, ...]:
    """A map's x, y, z and bias vectors, and the floor under its output."""
    if maps is None:
        return zero, zero, zero, zero, zero
    width = maps.shape[2]
    stride = maps.shape[1] * width if len(maps) > 1 else 0
    x, y = channels(zero, maps, row, stride, c), channels(zero, maps, row, stride, width + c)
    z = channels(zero, maps, row, stride, 2 * width + c)
    if maps.shape[1] == 3:
        return x, y, z, zero, zero - np.inf
    return x, y, z, channels(zero, maps, row, stride, 3 * width + c), zero


@inline
def _affine(weights: Any, d: Any) -> Vec:
    return fma(weights[2], d[2], fma(weights[1], d[1], fma(weights[0], d[0], weights[3])))


@inline
def _add_map_grad(grads: Array, row: Any, c: int, d: Any, grad: Vec) -> None:
    width = grads.shape[2]
    stride = grads.shape[1] * width if len(grads) > 1 else 0
    add_to_channels(grads, row, stride, c, grad * d[0])
    add_to_channels(grads, row, stride, width + c, grad * d[1])
    add_to_channels(grads, row, stride, 2 * width + c, grad * d[2])
    if grads.shape[1] == 4:
        add_to_channels(grads, row, stride, 3 * width + c, grad)


@inline
def _prefetch_row(array: Array, order: Array, place: int, start: int, end: int) -> None:
    """Rows are visited in spatial order, which the hardware cannot predict."""
    first = pick(order, min(place + 4, len(order) - 1)) * (array.strides[0] // array.itemsize)
    for position in range(first + start, first + end, 64 // array.itemsize):
        prefetch(array, position)


@inline
def _unpadded(index: Array, row: int) -> int:
    """How many of a row's edges come before its padding, which repeats the first and cannot win."""
    k, count = index.shape[1], 1
    head = splat(index, pick(index, row * k))
    for start in range(0, k, LANES):
        same = bits(load_first(head, index, row * k + start, k - start) == head)
        others = ~same & (1 << min(k - start, LANES)) - 1
        count = start + bit_length(others) if others else count
    return count


@worker
def _forward_rows(
    part: int, parts: int, feat: Array, index: Array, delta: Array, order: Array, starts: Array,
    edges: Array, value: Array, gate: Array, pos: Array, out: Array, winner: Array,
    vectors: tuple[int, ...], mean: Any,
) -> None:  # fmt: skip
    k, width = index.shape[1], feat.shape[1]
    zero, no_step = zeros(feat, vectors), zeros(index, vectors)
    low, high = share(part, parts, len(order))
    for place in range(low, high):
        row = np.int64(pick(order, place))
        if mean is None:
            _prefetch_row(index, order, place, 0, k)
            _prefetch_row(delta, order, place, 0, 3 * k)
            _prefetch_row(out, order, place, 0, width)
        first, count = row * k, k
        ahead = (pick(order, min(place + 2, high - 1)) - row) * k  # to the edges of a later row
        if edges is not None:
            first = pick(starts, row)
            count = pick(starts, row + 1) - first
        elif mean is None:
            count = _unpadded(index, row)
        for c in range(0, width, LANES * len(vectors)):
            to_value, to_gate = _weights(value, 0, c, zero), _weights(gate, 0, c, zero)
            to_pos = _weights(pos, row if edges is None else 0, c, zero)
            result = zero - np.inf if edges is None and mean is None else zero
            best = no_step - (0 if edges is None else 1)
            for i in range(first, first + count):
                edge = i
                if edges is not None:
                    edge = pick(edges, i)
                    to_pos = _weights(pos, edge // k, c, zero)
                else:
                    coming = pick(index, i + ahead) * width + c
                    for line in range(len(vectors)):
                        prefetch(feat, coming + line * LANES)
                d = _offset(delta, edge)
                e = channels(zero, feat, pick(index, edge), width, c)
                if value is not None:
                    e = maximum(e + _affine(to_value, d), zero)
                if gate is not None:
                    e = e * maximum(_affine(to_gate, d), zero)
                if pos is not None:
                    e = e + maximum(_affine(to_pos, d), to_pos[4])
                if winner is not None:
                    best = where(e > result, i - first, best)
                result = maximum(result, e) if mean is None else result + e
            if mean is not None:
                result = result * (1 / max(count, 1))
            if winner is not None:
                store(winner, row * width + c, best)
            store(out, row * width + c, result)


@fan_out
def _forward(
    parts: int, feat: Array, index: Array, delta: Array, order: Array, starts: Array,
    edges: Array, value: Array, gate: Array, pos: Array, out: Array, winner: Array,
    vectors: tuple[int, ...], mean: Any,
) -> None:  # fmt: skip
    for part in prange(parts):
        _forward_rows(
            np.int64(part), parts, feat, index, delta, order, starts, edges,
            value, gate, pos, out, winner, vectors, mean,
        )  # fmt: skip


@inline
def _edge_backward(
    grad: Vec, edge: Any, centre: Any, c: int, feat: Array, index: Array, delta: Array,
    value: Array, gate: Array, pos: Array,
    grad_feat: Array, grad_value: Array, grad_gate: Array, grad_pos: Array,
) -> None:  # fmt: skip
    """`edge` and `centre` are scalars, or vectors that name one for each channel."""
    width, zero = grad_feat.shape[1], splat(grad_feat, 0)
    d, point = _offset(delta, edge), entry(index, edge, 1, 0)
    if pos is not None:
        to_pos = _weights(pos, centre, c, zero)
        _add_map_grad(grad_pos, centre, c, d, where(_affine(to_pos, d) > to_pos[4], grad, 0))
    if feat is not None:
        e = channels(zero, feat, point, width, c)
        if value is not None:
            e = maximum(e + _affine(_weights(value, 0, c, zero), d), zero)
        if gate is not None:
            opening = _affine(_weights(gate, 0, c, zero), d)
            _add_map_grad(grad_gate, 0, c, d, where(opening > 0, grad * e, 0))
            grad = grad * maximum(opening, zero)
        if value is not None:
            grad = where(e > 0, grad, 0)
            _add_map_grad(grad_value, 0, c, d, grad)
    add_to_channels(grad_feat, point, width, c, grad)


@worker
def _backward_channels(
    part: int, parts: int, grad: Array, winner: Array, feat: Array, index: Array, delta: Array,
    order: Array, starts: Array, edges: Array, value: Array, gate: Array, pos: Array,
    grad_feat: Array, grad_value: Array, grad_gate: Array, grad_pos: Array,
) -> None:  # fmt: skip
    k, width = index.shape[1], grad.shape[1]
    low, high = share(part, parts, width // LANES)
    for place in range(len(order)):
        row = np.int64(pick(order, place))
        if winner is not None:
            _prefetch_row(index, order, place, 0, k)
            _prefetch_row(delta, order, place, 0, 3 * k)
            _prefetch_row(grad, order, place, low * LANES, high * LANES)
            _prefetch_row(winner, order, place, low * LANES, high * LANES)
        first, count = row * k, k
        if edges is not None:
            first = pick(starts, row)
            count = pick(starts, row + 1) - first
        if count == 0:
            continue
        for c in range(low * LANES, high * LANES, LANES):
            g = load(grad, row * width + c)
            if winner is None:
                for i in range(first, first + count):
                    edge = i
                    if edges is not None:
                        edge = pick(edges, i)
                    _edge_backward(
                        g * (1 / count), edge, edge // k, c, feat, index, delta,
                        value, gate, pos, grad_feat, grad_value, grad_gate, grad_pos,
                    )  # fmt: skip
            elif edges is None:
                _edge_backward(
                    g, load_int32(winner, row * width + c) + first, row, c, feat, index, delta,
                    value, gate, pos, grad_feat, grad_value, grad_gate, grad_pos,
                )  # fmt: skip
            else:
                best = load_int32(winner, row * width + c)
                chosen = entry(edges, maximum(best, 0), 1, first)
                _edge_backward(
                    where(best >= 0, g, 0), chosen, chosen // k, c, feat, index, delta,
                    value, gate, pos, grad_feat, grad_value, grad_gate, grad_pos,
                )  # fmt: skip


@fan_out
def _backward(
    parts: int, grad: Array, winner: Array, feat: Array, index: Array, delta: Array,
    order: Array, starts: Array, edges: Array, value: Array, gate: Array, pos: Array,
    grad_feat: Array, grad_value: Array, grad_gate: Array, grad_pos: Array,
) -> None:  # fmt: skip
    for part in prange(parts):
        _backward_channels(
            np.int64(part), parts, grad, winner, feat, index, delta, order, starts, edges,
            value, gate, pos, grad_feat, grad_value, grad_gate, grad_pos,
        )  # fmt: skip


def edge_pool(
    feat: Tensor, value: Tensor | None, gate: Tensor | None, pos: Tensor | None,
    index: Tensor, delta: Tensor, order: Tensor, starts: Tensor | None, edges: Tensor | None,
    mean: bool, keep_winner: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    padded, *maps = (whole_vectors(part, delta.dtype) for part in (feat, value, gate, pos))
    out = empty(padded, len(order), padded.shape[1])
    kind = torch.uint8 if edges is None else torch.int32
    winner = torch.empty((len(out) * keep_winner, out.shape[1]), dtype=kind)
    vectors = 4 if WIDE_REGISTERS and out.shape[1] % (4 * LANES) == 0 else 1
    run(
        _forward, threads(len(order)), padded, index, delta, order, starts, edges, *maps,
        out, winner if keep_winner else None, (0,) * vectors, mean or None,
    )  # fmt: skip
    return trimmed(out, feat), winner[:, : feat.shape[1]].contiguous()


def edge_pool_backward(
    grad: Tensor, winner: Tensor, points: int,
    feat: Tensor | None, value: Tensor | None, gate: Tensor | None, pos: Tensor | None,
    index: Tensor, delta: Tensor, order: Tensor, starts: Tensor | None, edges: Tensor | None,
    mean: bool,
) -> list[Tensor]:  # fmt: skip
    parts = grad, feat, value, gate, pos
    padded, source, *maps = (whole_vectors(part, delta.dtype) for part in parts)
    grads: list[Any] = [empty(padded, points, padded.shape[1]).zero_()]
    grads += [None if part is None else torch.zeros_like(part) for part in maps]
    run(
        _backward, threads(padded.shape[1] // LANES), padded,
        None if mean else whole_vectors(winner, winner.dtype),
        source, index, delta, order, starts, edges, *maps, *grads,
    )  # fmt: skip
    pairs = zip(grads, (grad, value, gate, pos))
    return [trimmed(result, like) for result, like in pairs if like is not None]

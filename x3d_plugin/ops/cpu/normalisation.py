"""Training-mode BatchNorm with its residual and ReLU: two passes forward and two backward."""

import numpy as np
from numba import prange
from torch import Tensor

from .access import load, store
from .jit import Array, Vec, fan_out, inline, maximum, run, share, threads, worker
from .memory import empty
from .simd import LANES, fma, where

_BLOCK = 64  # rows summed in working precision before they join the float64 totals
_GAP = 2048  # elements between two threads' sums, or prefetching makes them share lines


@inline
def _normalised(x: Array, place: int, c: int, stats: Array) -> Vec:
    return (load(x, place) - load(stats, c)) * load(stats, x.shape[1] + c)


@inline
def _passed(
    grad: Array, out: Array, place: int, c: int, unit: Vec, weight: Array, bias: Array, relu: bool
) -> Vec:
    """The gradient behind the ReLU. Without a residual, `out` is empty and is recomputed."""
    g = load(grad, place)
    if not relu:
        return g
    y = load(out, place) if len(out) else fma(unit, load(weight, c), load(bias, c))
    return where(y > 0, g, 0)


@inline
def _add(sums: Array, c: int, first: Vec, second: Vec) -> None:
    store(sums, c, load(sums, c) + first)
    store(sums, sums.shape[1] + c, load(sums, sums.shape[1] + c) + second)


@inline
def _flush(sums: Array, totals: Array) -> None:
    for which in range(2):
        for c in range(sums.shape[1]):
            totals[which, c] += sums[which, c]
            sums[which, c] = 0


@worker
def _moments_part(part: int, parts: int, x: Array, totals: Array, scratch: Array) -> None:
    """Sums of `x - x[0]` and of its square: the shift keeps a large mean from cancelling."""
    width, own = x.shape[1], scratch[part]
    low, high = share(part, parts, len(x))
    for row in range(low, high):
        for c in range(0, width, LANES):
            shifted = load(x, row * width + c) - load(x, c)
            _add(own, c, shifted, shifted * shifted)
        if row % _BLOCK == 0 or row == high - 1:
            _flush(own, totals[part])


@worker
def _apply_part(
    part: int, parts: int, x: Array, weight: Array, bias: Array, residual: Array, eps: float,
    relu: bool, totals: Array, scratch: Array, stats: Array, out: Array,
) -> None:  # fmt: skip
    width, own = x.shape[1], scratch[part]
    for c in range(width):
        mean = square = 0.0
        for other in range(parts):
            mean, square = mean + totals[other, 0, c], square + totals[other, 1, c]
        mean /= len(x)
        variance = max(square / len(x) - mean * mean, 0.0)
        own[0, c], own[1, c] = x[0, c] + mean, 1 / np.sqrt(variance + eps)
        if part == 0:
            stats[0, c], stats[1, c], stats[2, c] = own[0, c], own[1, c], variance
    low, high = share(part, parts, len(x))
    for row in range(low, high):
        for c in range(0, width, LANES):
            place = row * width + c
            y = fma(_normalised(x, place, c, own), load(weight, c), load(bias, c))
            if len(residual):
                y = y + load(residual, place)
            store(out, place, maximum(y, 0) if relu else y)


@fan_out
def _forward(
    parts: int, x: Array, weight: Array, bias: Array, residual: Array, eps: float, relu: bool,
    totals: Array, scratch: Array, stats: Array, out: Array,
) -> None:  # fmt: skip
    for part in prange(parts):
        _moments_part(np.int64(part), parts, x, totals, scratch)
    for part in prange(parts):
        _apply_part(np.int64(part), parts, x, weight, bias, residual, eps, relu, totals, scratch, stats, out)


@worker
def _sums_part(
    part: int, parts: int, grad: Array, x: Array, weight: Array, bias: Array, stats: Array,
    out: Array, relu: bool, totals: Array, scratch: Array,
) -> None:  # fmt: skip
    width, own = x.shape[1], scratch[part]
    low, high = share(part, parts, len(x))
    for row in range(low, high):
        for c in range(0, width, LANES):
            unit = _normalised(x, row * width + c, c, stats)
            g = _passed(grad, out, row * width + c, c, unit, weight, bias, relu)
            _add(own, c, g * unit, g)
        if row % _BLOCK == 0 or row == high - 1:
            _flush(own, totals[part])


@worker
def _spread_part(
    part: int, parts: int, grad: Array, x: Array, weight: Array, bias: Array, stats: Array,
    out: Array, relu: bool, totals: Array, scratch: Array, grad_x: Array, grad_residual: Array,
) -> None:  # fmt: skip
    width, own = x.shape[1], scratch[part]
    for which in range(2):
        for c in range(width):
            total = 0.0
            for other in range(parts):
                total += totals[other, which, c]
            own[which, c] = total
    low, high = share(part, parts, len(x))
    for row in range(low, high):
        for c in range(0, width, LANES):
            place = row * width + c
            unit = _normalised(x, place, c, stats)
            g = _passed(grad, out, place, c, unit, weight, bias, relu)
            if len(grad_residual):
                store(grad_residual, place, g)
            common = fma(unit, load(own, c), load(own, width + c)) * (1 / len(x))
            store(grad_x, place, (g - common) * (load(weight, c) * load(stats, width + c)))


@fan_out
def _backward(
    parts: int, grad: Array, x: Array, weight: Array, bias: Array, stats: Array, out: Array,
    relu: bool, totals: Array, scratch: Array, grad_x: Array, grad_residual: Array,
) -> None:  # fmt: skip
    for part in prange(parts):
        _sums_part(np.int64(part), parts, grad, x, weight, bias, stats, out, relu, totals, scratch)
    for part in prange(parts):
        _spread_part(
            np.int64(part), parts, grad, x, weight, bias, stats, out, relu, totals, scratch,
            grad_x, grad_residual,
        )  # fmt: skip


def _workspace(x: Tensor) -> tuple[int, Array, Tensor]:
    parts = threads(x.numel() >> 14)
    rows = 2 + _GAP // x.shape[1]
    return parts, np.zeros((parts, rows, x.shape[1])), x.new_zeros((parts, rows, x.shape[1]))


def batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, eps: float, relu: bool
) -> tuple[Tensor, Tensor]:
    parts, totals, scratch = _workspace(x)
    out, stats = empty(x, *x.shape), x.new_empty((3, x.shape[1]))
    residual = out[:0] if residual is None else residual.contiguous()
    run(_forward, parts, x.contiguous(), weight, bias, residual, eps, relu, totals, scratch, stats, out)
    return out, stats


def batch_norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, stats: Tensor,
    out: Tensor | None, relu: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    parts, totals, scratch = _workspace(x)
    grad_x = empty(x, *x.shape)
    grad_residual = empty(x, 0 if out is None else len(x), x.shape[1])
    run(
        _backward, parts, grad.contiguous(), x.contiguous(), weight, bias, stats,
        grad_x[:0] if out is None else out, relu, totals, scratch, grad_x, grad_residual,
    )  # fmt: skip
    return grad_x, scratch[0, 0].clone(), scratch[0, 1].clone(), grad_residual

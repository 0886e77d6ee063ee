"""Weighted gathers. The backward pass gives each thread its own channels."""

import numpy as np
from numba import prange
from torch import Tensor

from .access import add_to_channels, channels, load, pick, store
from .jit import Array, fan_out, run, share, threads, worker
from .memory import empty, trimmed, whole_vectors
from .simd import LANES, fma, splat


@worker
def _forward_rows(part: int, parts: int, feat: Array, index: Array, weight: Array, out: Array) -> None:
    k, width = index.shape[1], feat.shape[1]
    low, high = share(part, parts, len(index))
    for row in range(low, high):
        for c in range(0, width, LANES):
            total = splat(feat, 0)
            for edge in range(row * k, row * k + k):
                total = fma(channels(total, feat, pick(index, edge), width, c), pick(weight, edge), total)
            store(out, row * width + c, total)


@fan_out
def _forward(parts: int, feat: Array, index: Array, weight: Array, out: Array) -> None:
    for part in prange(parts):
        _forward_rows(np.int64(part), parts, feat, index, weight, out)


@worker
def _backward_channels(part: int, parts: int, grad: Array, index: Array, weight: Array, out: Array) -> None:
    k, width = index.shape[1], grad.shape[1]
    low, high = share(part, parts, width // LANES)
    for row in range(len(index)):
        for c in range(low * LANES, high * LANES, LANES):
            g = load(grad, row * width + c)
            for edge in range(row * k, row * k + k):
                add_to_channels(out, pick(index, edge), width, c, g * pick(weight, edge))


@fan_out
def _backward(parts: int, grad: Array, index: Array, weight: Array, out: Array) -> None:
    for part in prange(parts):
        _backward_channels(np.int64(part), parts, grad, index, weight, out)


def weighted_gather(feat: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    padded = whole_vectors(feat, weight.dtype)
    out = empty(padded, len(index), padded.shape[1])
    run(_forward, threads(len(index)), padded, index, weight, out)
    return trimmed(out, feat)


def weighted_scatter(grad: Tensor, index: Tensor, weight: Tensor, points: int) -> Tensor:
    padded = whole_vectors(grad, weight.dtype)
    out = empty(padded, points, padded.shape[1]).zero_()
    run(_backward, threads(padded.shape[1] // LANES), padded, index, weight, out)
    return trimmed(out, grad)

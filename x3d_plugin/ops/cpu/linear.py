"""A matrix product with its bias, BatchNorm, residual and ReLU, for machines with 32 wide registers.

Point counts change with every batch. oneDNN generates code for each new shape, which costs more
than the product, and MKL runs at half speed on AMD processors; this kernel has neither fault.
"""

from typing import Any

import numpy as np
from numba import prange
from torch import Tensor

from .access import load_first, load_like, pick, prefetch, store, store_first, transpose_block
from .jit import Array, Vec, fan_out, inline, maximum, routine, run, share, threads, worker
from .memory import empty
from .simd import LANES, fma, splat, zeros

_ROWS, _PANEL = 6, 64  # a tile of the result fills 24 registers
_DEPTH, _TRANSPOSED_DEPTH = 512, 128  # terms summed per pass over a packed panel
_PACKED = (2 + _DEPTH) * _PANEL  # a part's scratch: the panel's scales, its shifts, then the panel


@inline
def _finish(total: Vec, out: Array, place: int, packed: Array, base: int, tail: Any) -> None:
    count, first, last, residual, relu = tail
    if not first:
        total = total + load_first(total, out, place, count)
    if last:
        total = fma(total, load_like(total, packed, base), load_like(total, packed, base + _PANEL))
        if len(residual):
            total = total + load_first(total, residual, place, count)
        if relu:
            total = maximum(total, 0)
    store_first(out, place, total, count)


@routine
def _multiply_panel(
    zero: Vec, span: int, a: Array, strides: Any, rows: Any, terms: Any, packed: Array, base: int,
    out: Array, corner: int, width: int, tail: Any,
) -> None:  # fmt: skip
    down, across = strides
    for row in range(rows[0], rows[1], _ROWS):
        left = rows[1] - row - 1
        a1, a2, a3 = min(left, 1) * down, min(left, 2) * down, min(left, 3) * down
        a4, a5 = min(left, 4) * down, min(left, 5) * down
        t0 = t1 = t2 = t3 = t4 = t5 = zero
        at, place = row * down + terms[0] * across, corner + row * width
        for coming in range(place + 2 * _ROWS * width, place + 3 * _ROWS * width, width):
            for c in range(0, span, LANES):
                prefetch(out, coming + c)
                if len(tail[3]):
                    prefetch(tail[3], coming + c)
        for term in range(terms[1] - terms[0]):
            b = load_like(zero, packed, base + 2 * _PANEL + term * span)
            t0, t1 = fma(b, pick(a, at), t0), fma(b, pick(a, at + a1), t1)
            t2, t3 = fma(b, pick(a, at + a2), t2), fma(b, pick(a, at + a3), t3)
            t4, t5 = fma(b, pick(a, at + a4), t4), fma(b, pick(a, at + a5), t5)
            at += across
        _finish(t0, out, place, packed, base, tail)
        if left >= 1:
            _finish(t1, out, place + width, packed, base, tail)
        if left >= 2:
            _finish(t2, out, place + 2 * width, packed, base, tail)
        if left >= 3:
            _finish(t3, out, place + 3 * width, packed, base, tail)
        if left >= 4:
            _finish(t4, out, place + 4 * width, packed, base, tail)
        if left >= 5:
            _finish(t5, out, place + 5 * width, packed, base, tail)


@routine
def _pack(
    packed: Array, base: int, span: int, b: Array, flip: bool, terms: Any, column: int, count: int
) -> None:
    """Copy `count` columns of `b`, or of its transpose, into rows of `span`."""
    (start, end), stride, zero = terms, b.shape[1], splat(b, 0)
    for c in range(0, span, LANES):
        for term in range(start, end, LANES if flip else 1):
            to = base + (term - start) * span + c
            if not flip:
                store(packed, to, load_first(zero, b, term * stride + column + c, count - c))
            elif term + LANES <= end and c + LANES <= count:
                transpose_block(packed, to, span, b, (column + c) * stride + term, stride)
            else:
                for i in range(min(LANES, end - term)):
                    store(packed, to + i * span, zero)
                    for lane in range(min(LANES, count - c)):
                        packed[to + i * span + lane] = pick(b, (column + c + lane) * stride + term + i)


@routine
def _fold(packed: Array, base: int, column: int, count: int, columns: Any, eps: float) -> None:
    """The scale and shift of each column of a panel."""
    bias, scale, shift, mean, variance = columns
    for c in range(_PANEL):
        at = column + min(c, count - 1)
        factor = pick(scale, at) if len(scale) else 1.0
        if len(variance):
            factor /= np.sqrt(pick(variance, at) + eps)
        centre = (pick(bias, at) if len(bias) else 0.0) - (pick(mean, at) if len(mean) else 0.0)
        packed[base + c] = factor
        packed[base + _PANEL + c] = centre * factor + (pick(shift, at) if len(shift) else 0.0)


@worker
def _multiply_part(
    part: int, parts: int, a: Array, flip_a: bool, b: Array, flip_b: bool, out: Array, bias: Array,
    scale: Array, shift: Array, mean: Array, variance: Array, residual: Array, eps: float, relu: bool,
    packed: Array,
) -> None:  # fmt: skip
    """A part takes a range of the terms if `out` has rows for each, else of columns or rows."""
    height, width = a.shape[1] if flip_a else len(a), out.shape[1]
    rows, columns, terms = (0, height), (0, width), (0, len(a) if flip_a else a.shape[1])
    slab = 0
    if len(out) > height:
        terms, slab = share(part, parts, terms[1]), part * height * width
    elif width % (parts * _PANEL) == 0 and height < 4 * width:
        columns = share(part, parts, width)
    else:
        rows = share(part, parts, height)
    strides = (1, a.shape[1]) if flip_a else (a.shape[1], 1)
    depth = _TRANSPOSED_DEPTH if flip_a else _DEPTH
    base = part * _PACKED + -(packed.ctypes.data // 4) % LANES
    for start in range(terms[0], terms[1], depth):
        end, column = min(start + depth, terms[1]), columns[0]
        while column < columns[1]:
            left = columns[1] - column
            span = _PANEL if left > 3 * LANES else 2 * LANES if left > LANES else LANES
            count, last = min(span, left), end == terms[1]
            _pack(packed, base + 2 * _PANEL, span, b, flip_b, (start, end), column, count)
            if last:
                _fold(packed, base, column, count, (bias, scale, shift, mean, variance), eps)
            job = span, a, strides, rows, (start, end), packed, base, out, slab + column, width
            tail = count, start == terms[0], last, residual, relu
            if span == _PANEL:
                _multiply_panel(zeros(a, (0, 0, 0, 0)), *job, tail)
            elif span > LANES:
                _multiply_panel(zeros(a, (0, 0)), *job, tail)
            else:
                _multiply_panel(zeros(a, (0,)), *job, tail)
            column += span


@fan_out
def _multiply(
    parts: int, a: Array, flip_a: bool, b: Array, flip_b: bool, out: Array, bias: Array,
    scale: Array, shift: Array, mean: Array, variance: Array, residual: Array, eps: float, relu: bool,
    packed: Array,
) -> None:  # fmt: skip
    for part in prange(parts):
        _multiply_part(
            np.int64(part), parts, a, flip_a, b, flip_b, out, bias, scale, shift, mean, variance,
            residual, eps, relu, packed,
        )  # fmt: skip


_NOTHING = np.empty(0, np.float32)


def _product(
    a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False,
    extras: tuple[Tensor | None, ...] = (None,) * 6, eps: float = 0.0, relu: bool = False,
) -> Tensor:  # fmt: skip
    height, terms = reversed(a.shape) if flip_a else a.shape
    width = b.shape[0 if flip_b else 1]
    parts = threads(height * max(width, LANES) * terms >> 19)
    slabs = parts if flip_a and terms >= parts * max(height, width) else 1
    out = empty(a, slabs * height, width)
    flat = [_NOTHING if extra is None else extra.numpy(force=True).ravel() for extra in extras]
    packed = np.empty(parts * _PACKED + LANES, np.float32)
    run(_multiply, parts, a.contiguous(), flip_a, b.contiguous(), flip_b, out, *flat, eps, relu, packed)
    return out if slabs == 1 else out.view(slabs, height, width).sum(0)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, relu: bool,
    scale: Tensor | None, shift: Tensor | None, mean: Tensor | None, variance: Tensor | None, eps: float,
) -> Tensor:  # fmt: skip
    return _product(x, weight, False, True, (bias, scale, shift, mean, variance, residual), eps, relu)


def linear_backward(grad: Tensor, x: Tensor, weight: Tensor, for_x: bool) -> tuple[Tensor, Tensor]:
    return _product(grad, weight) if for_x else x.new_empty(0), _product(grad, x, flip_a=True)

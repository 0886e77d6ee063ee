"""A matrix product with its bias, residual and ReLU, for machines with 32 wide registers.

Point counts change with every batch. oneDNN generates code for each new shape, which costs more
than the product, and MKL runs at half speed on AMD processors; this kernel has neither fault.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from .jit import Array, Vec, fan_out, inline, maximum, routine, run, share, threads, worker
from .memory import empty
from .simd import LANES, fma, load, load_like, pick, store, transpose_block, zeros

_ROWS, _PANEL = 6, 64  # a tile of the result fills 24 registers
_DEPTH, _TRANSPOSED_DEPTH = 512, 128  # terms summed per pass over a packed panel


@inline
def _finish(total: Vec, out: Array, place: int, column: int, first: bool, last: bool, epilogue: Any) -> None:
    scale, shift, residual, relu = epilogue
    if not first:
        total = total + load_like(total, out, place)
    if last:
        if len(scale):
            total = total * load_like(total, scale, column)
        if len(shift):
            total = total + load_like(total, shift, column)
        if len(residual):
            total = total + load_like(total, residual, place)
        if relu:
            total = maximum(total, 0)
    store(out, place, total)


@routine
def _multiply_panel(
    zero: Vec, span: int, a: Array, strides: Any, rows: Any, terms: Any, packed: Array, base: int,
    out: Array, slab: int, column: int, first: bool, last: bool, epilogue: Any,
) -> None:  # fmt: skip
    (down, across), width = strides, out.shape[2]
    for row in range(rows[0], rows[1], _ROWS):
        left = rows[1] - row - 1
        a1, a2, a3 = min(left, 1) * down, min(left, 2) * down, min(left, 3) * down
        a4, a5 = min(left, 4) * down, min(left, 5) * down
        t0 = t1 = t2 = t3 = t4 = t5 = zero
        at = row * down + terms[0] * across
        for term in range(terms[1] - terms[0]):
            b = load_like(zero, packed, base + term * span)
            t0, t1 = fma(b, pick(a, at), t0), fma(b, pick(a, at + a1), t1)
            t2, t3 = fma(b, pick(a, at + a2), t2), fma(b, pick(a, at + a3), t3)
            t4, t5 = fma(b, pick(a, at + a4), t4), fma(b, pick(a, at + a5), t5)
            at += across
        place = slab + row * width + column
        _finish(t0, out, place, column, first, last, epilogue)
        if left >= 1:
            _finish(t1, out, place + width, column, first, last, epilogue)
        if left >= 2:
            _finish(t2, out, place + 2 * width, column, first, last, epilogue)
        if left >= 3:
            _finish(t3, out, place + 3 * width, column, first, last, epilogue)
        if left >= 4:
            _finish(t4, out, place + 4 * width, column, first, last, epilogue)
        if left >= 5:
            _finish(t5, out, place + 5 * width, column, first, last, epilogue)


@worker
def _multiply_part(
    part: int, parts: int, a: Array, flip_a: bool, b: Array, flip_b: bool, out: Array,
    scale: Array, shift: Array, residual: Array, relu: bool, packed: Array,
) -> None:  # fmt: skip
    """A part takes a range of the terms if `out` has a slab for each, else of columns or rows."""
    height, width = out.shape[1], out.shape[2]
    rows, columns, terms = (0, height), (0, width), (0, len(a) if flip_a else a.shape[1])
    slab = 0
    if len(out) > 1:
        terms, slab = share(part, parts, terms[1]), part * height * width
    elif width % (parts * _PANEL) == 0 and height < 4 * width:
        columns = share(part, parts, width)
    else:
        rows = share(part, parts, height)
    strides = (1, a.shape[1]) if flip_a else (a.shape[1], 1)
    depth = _TRANSPOSED_DEPTH if flip_a else _DEPTH
    base, epilogue = part * _DEPTH * _PANEL, (scale, shift, residual, relu)
    for start in range(terms[0], terms[1], depth):
        end, column = min(start + depth, terms[1]), columns[0]
        while column < columns[1]:
            left = columns[1] - column
            span = _PANEL if left >= _PANEL else min(left, 2 * LANES)
            for term in range(start, end, LANES if flip_b else 1):
                for c in range(0, span, LANES):
                    to = base + (term - start) * span + c
                    if flip_b:
                        source = (column + c) * b.shape[1] + term
                        transpose_block(packed, to, span, b, source, b.shape[1])
                    else:
                        store(packed, to, load(b, term * width + column + c))
            job = a, strides, rows, (start, end), packed, base, out, slab, column
            first, last = start == terms[0], end == terms[1]
            if span == _PANEL:
                _multiply_panel(zeros(a, (0, 0, 0, 0)), span, *job, first, last, epilogue)
            elif span > LANES:
                _multiply_panel(zeros(a, (0, 0)), span, *job, first, last, epilogue)
            else:
                _multiply_panel(zeros(a, (0,)), span, *job, first, last, epilogue)
            column += span


@fan_out
def _multiply(
    parts: int, a: Array, flip_a: bool, b: Array, flip_b: bool, out: Array,
    scale: Array, shift: Array, residual: Array, relu: bool, packed: Array,
) -> None:  # fmt: skip
    for part in prange(parts):
        _multiply_part(np.int64(part), parts, a, flip_a, b, flip_b, out, scale, shift, residual, relu, packed)


_NOTHING = np.empty(0, np.float32)


def _product(
    a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False,
    extras: tuple[Tensor | None, ...] = (None, None, None), relu: bool = False,
) -> Tensor:  # fmt: skip
    height, terms = reversed(a.shape) if flip_a else a.shape
    width = len(b) if flip_b else b.shape[1]
    parts = threads(height * width * terms >> 19)
    slabs = parts if flip_a and terms >= parts * max(height, width) else 1
    out = empty(a, height, width) if slabs == 1 else empty(a, slabs, height, width)
    flat = (_NOTHING if extra is None else extra.contiguous().view(-1) for extra in extras)
    run(
        _multiply, parts, a.contiguous(), flip_a, b.contiguous(), flip_b,
        out.view(slabs, height, width), *flat, relu, torch.empty(parts * _DEPTH * _PANEL, dtype=a.dtype),
    )  # fmt: skip
    return out if slabs == 1 else out.sum(0)


def linear(
    x: Tensor, weight: Tensor, scale: Tensor | None, shift: Tensor | None,
    residual: Tensor | None, relu: bool,
) -> Tensor:  # fmt: skip
    return _product(x, weight, flip_b=True, extras=(scale, shift, residual), relu=relu)


def linear_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return _product(grad, weight), _product(grad, x, flip_a=True)

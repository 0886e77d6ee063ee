"""Fused edge pooling on tiles of centres by channels, in float32 whatever the features' type.

The backward pass adds atomically. When PyTorch asks for deterministic algorithms, it runs on the
twin instead, whose scatters then repeat exactly.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..reference import pooling as twin
from .launch import channel_block, launch, load_points

_ROWS = 16
_COPIES = 64  # of a shared map's gradient, so that programs seldom wait for one another


@triton.jit
def _tile(
    order: tl.tensor, starts: tl.tensor, centres: tl.tensor,
    K: tl.constexpr, WIDTH: tl.constexpr, CONTEXT: tl.constexpr, ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """This program's rows (ROWS, 1) and channels (1, BLOCK), and each row's range of edges."""
    places = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    c = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    row = tl.load(order + tl.minimum(places, centres - 1)).to(tl.int64)
    if CONTEXT:
        first = tl.load(starts + row).to(tl.int64)
        count = tl.load(starts + row + 1) - first
    else:
        first = row * K
        count = row * 0 + K
    inside = (places < centres) & (c < WIDTH)
    if WIDTH % BLOCK != 0:  # spare lanes read the last channel, and write nothing
        c = tl.minimum(c, WIDTH - 1)
    return row, c, inside, first, count


@triton.jit
def _weights(
    maps: tl.tensor, c: tl.tensor, PLANES: tl.constexpr, WIDTH: tl.constexpr
) -> tuple[tl.tensor, ...]:
    x, y, z = tl.load(maps + c), tl.load(maps + WIDTH + c), tl.load(maps + 2 * WIDTH + c)
    if PLANES == 4:
        bias = tl.load(maps + 3 * WIDTH + c)
    else:
        bias = tl.zeros_like(x)
    return x, y, z, bias


@triton.jit
def _apply(
    maps: tl.tensor,
    c: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    PLANES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    wx, wy, wz, bias = _weights(maps, c, PLANES, WIDTH)
    return bias + wx * x + wy * y + wz * z


@triton.jit
def _relu(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, x)


@triton.jit(do_not_specialize=["centres", "pos_stride"])
def _forward(
    feat: tl.tensor, value: tl.tensor, gate: tl.tensor, pos: tl.tensor, index: tl.tensor, delta: tl.tensor,
    order: tl.tensor, starts: tl.tensor, edges: tl.tensor, out: tl.tensor, winner: tl.tensor,
    centres: tl.tensor, pos_stride: tl.tensor,
    K: tl.constexpr, WIDTH: tl.constexpr, VALUE: tl.constexpr, GATE: tl.constexpr,
    POS: tl.constexpr, CONTEXT: tl.constexpr, MEAN: tl.constexpr, WINNER: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """`POS` is the number of planes in `pos`, or 0."""
    row, c, inside, first, count = _tile(order, starts, centres, K, WIDTH, CONTEXT, ROWS, BLOCK)
    result, best = tl.zeros([ROWS, BLOCK], tl.float32), tl.zeros([ROWS, BLOCK], tl.int32)
    if CONTEXT:
        best -= 1
    elif not MEAN:
        result -= float("inf")
    if VALUE:
        vx, vy, vz, vb = _weights(value, c, 4, WIDTH)
    if GATE:
        gx, gy, gz, gb = _weights(gate, c, 4, WIDTH)
    if POS > 0:
        px, py, pz, pb = _weights(pos + row * pos_stride, c, POS, WIDTH)
    step, longest = centres * 0, tl.max(tl.max(count, 1), 0)
    while step < longest:
        live, edge = step < count, first + step
        if CONTEXT:
            edge = tl.load(edges + edge, mask=live, other=0).to(tl.int64)
        x, y, z = load_points(delta, edge)
        e = tl.load(feat + tl.load(index + edge).to(tl.int64) * WIDTH + c).to(tl.float32)
        if VALUE:
            e = _relu(e + (vb + vx * x + vy * y + vz * z))
        if GATE:
            e *= _relu(gb + gx * x + gy * y + gz * z)
        if POS > 0:
            if CONTEXT:
                term = _apply(pos + edge // K * pos_stride, c, x, y, z, POS, WIDTH)
            else:
                term = pb + px * x + py * y + pz * z
            if POS == 4:
                term = _relu(term)
            e += term
        if MEAN:
            result += tl.where(live, e, 0.0)
        else:
            better = live & (e > result)
            result, best = tl.where(better, e, result), tl.where(better, step, best)
        step += 1
    if MEAN:
        result = result / tl.maximum(count, 1).to(tl.float32)
    tl.store(out + row * WIDTH + c, result.to(out.dtype.element_ty), mask=inside)
    if WINNER:
        tl.store(winner + row * WIDTH + c, best.to(winner.dtype.element_ty), mask=inside)


@triton.jit
def _add_plane(total: tl.tensor, term: tl.tensor, live: tl.tensor, SHARED: tl.constexpr) -> None:
    if SHARED:
        used = tl.max(live.to(tl.int32), 0)[None, :] > 0
        tl.atomic_add(total, tl.sum(term, 0)[None, :], mask=used, sem="relaxed")
    else:
        tl.atomic_add(total, term, mask=live, sem="relaxed")


@triton.jit
def _add_map_grad(
    total: tl.tensor, g: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, live: tl.tensor,
    PLANES: tl.constexpr, WIDTH: tl.constexpr, SHARED: tl.constexpr,
) -> None:  # fmt: skip
    _add_plane(total, g * x, live, SHARED)
    _add_plane(total + WIDTH, g * y, live, SHARED)
    _add_plane(total + 2 * WIDTH, g * z, live, SHARED)
    if PLANES == 4:
        _add_plane(total + 3 * WIDTH, g, live, SHARED)


@triton.jit(do_not_specialize=["centres"])
def _backward(
    grad: tl.tensor, winner: tl.tensor, feat: tl.tensor, value: tl.tensor, gate: tl.tensor, pos: tl.tensor,
    index: tl.tensor, delta: tl.tensor, order: tl.tensor, starts: tl.tensor, edges: tl.tensor,
    grad_feat: tl.tensor, grad_value: tl.tensor, grad_gate: tl.tensor, grad_pos: tl.tensor,
    centres: tl.tensor,
    K: tl.constexpr, WIDTH: tl.constexpr, VALUE: tl.constexpr, GATE: tl.constexpr,
    POS: tl.constexpr, CONTEXT: tl.constexpr, MEAN: tl.constexpr, SHARED: tl.constexpr,
    COPIES: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A mean visits every edge of a row; a max visits one, which differs from channel to channel."""
    row, c, inside, first, count = _tile(order, starts, centres, K, WIDTH, CONTEXT, ROWS, BLOCK)
    incoming = tl.load(grad + row * WIDTH + c).to(tl.float32)
    if MEAN:
        incoming = incoming / tl.maximum(count, 1).to(tl.float32)
        place, steps = tl.zeros([ROWS, BLOCK], tl.int64), tl.max(tl.max(count, 1), 0)
    else:
        place, steps = tl.load(winner + row * WIDTH + c).to(tl.int64), centres * 0 + 1
    copy = tl.program_id(0) % COPIES * WIDTH
    while steps > 0:
        live = inside & (place >= 0) & (place < count)
        edge = tl.where(live, first + place, 0)
        if CONTEXT:
            edge = tl.load(edges + edge).to(tl.int64)
        x, y, z = load_points(delta, edge)
        source = tl.load(index + edge).to(tl.int64) * WIDTH + c
        g = tl.where(live, incoming, 0.0)
        if POS > 0:
            if SHARED:
                own, total = c, grad_pos + copy * POS + c
            else:
                own = edge // K * (POS * WIDTH) + c
                total = grad_pos + own
            passed = g
            if POS == 4:
                passed = tl.where(_apply(pos, own, x, y, z, POS, WIDTH) > 0, g, 0.0)
            _add_map_grad(total, passed, x, y, z, live, POS, WIDTH, SHARED)
        if VALUE or GATE:
            e = tl.load(feat + source).to(tl.float32)
            if VALUE:
                e = _relu(e + _apply(value, c, x, y, z, 4, WIDTH))
            if GATE:
                opening = _relu(_apply(gate, c, x, y, z, 4, WIDTH))
                passed = tl.where(live & (opening > 0), g * e, 0.0)
                _add_map_grad(grad_gate + copy * 4 + c, passed, x, y, z, live, 4, WIDTH, True)
                g *= opening
            if VALUE:
                g = tl.where(e > 0, g, 0.0)
                _add_map_grad(grad_value + copy * 4 + c, g, x, y, z, live, 4, WIDTH, True)
        tl.atomic_add(grad_feat + source, g, mask=live, sem="relaxed")
        place += 1
        steps -= 1


def _start(
    kernel: Any, tensors: list[Tensor | None], scalars: list[int], maps: list[Tensor | None],
    index: Tensor, width: int, **switches: Any,
) -> None:  # fmt: skip
    """An absent tensor is compiled out; `index` stands in for its pointer."""
    value, gate, pos = maps
    block = channel_block(width)
    launch(
        kernel, (triton.cdiv(len(index), _ROWS), triton.cdiv(width, block)),
        *(index if tensor is None or not tensor.numel() else tensor for tensor in tensors), *scalars,
        K=index.shape[1], WIDTH=width, VALUE=value is not None, GATE=gate is not None,
        POS=0 if pos is None else pos.shape[1], ROWS=_ROWS, BLOCK=block, **switches,
    )  # fmt: skip


def edge_pool(
    feat: Tensor, value: Tensor | None, gate: Tensor | None, pos: Tensor | None,
    index: Tensor, delta: Tensor, order: Tensor, starts: Tensor | None, edges: Tensor | None,
    mean: bool, keep_winner: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    centres, width, maps = len(index), feat.shape[1], [value, gate, pos]
    out = feat.new_empty((centres, width))
    kind = torch.uint8 if edges is None else torch.int32
    winner = feat.new_empty((centres * keep_winner, width), dtype=kind)
    stride = 0 if pos is None or len(pos) == 1 else pos.shape[1] * width
    _start(
        _forward, [feat, *maps, index, delta, order, starts, edges, out, winner], [centres, stride],
        maps, index, width, CONTEXT=edges is not None, MEAN=mean, WINNER=keep_winner,
    )  # fmt: skip
    return out, winner


def edge_pool_backward(
    grad: Tensor, winner: Tensor, points: int,
    feat: Tensor | None, value: Tensor | None, gate: Tensor | None, pos: Tensor | None,
    index: Tensor, delta: Tensor, order: Tensor, starts: Tensor | None, edges: Tensor | None,
    mean: bool,
) -> list[Tensor]:  # fmt: skip
    maps, geometry = [value, gate, pos], (index, delta, order, starts, edges)
    if torch.are_deterministic_algorithms_enabled():
        return twin.edge_pool_backward(grad, winner, points, feat, value, gate, pos, *geometry, mean)
    grad_feat = delta.new_zeros((points, grad.shape[1]))
    totals = [
        None if part is None else part.new_zeros((_COPIES if len(part) == 1 else len(part), *part.shape[1:]))
        for part in maps
    ]
    _start(
        _backward, [grad, winner, feat, *maps, *geometry, grad_feat, *totals], [len(index)],
        maps, index, grad.shape[1], CONTEXT=edges is not None, MEAN=mean,
        SHARED=pos is None or len(pos) == 1, COPIES=_COPIES,
    )  # fmt: skip
    pairs = [(total, part) for total, part in zip(totals, maps) if total is not None and part is not None]
    return [grad_feat.to(grad.dtype), *(total.sum_to_size(part.shape) for total, part in pairs)]

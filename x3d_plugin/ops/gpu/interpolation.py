"""Weighted gathers. The scatter adds atomically, unless deterministic algorithms are asked for."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..reference import interpolation as twin
from .launch import channel_block, launch

_ROWS = 32


@triton.jit(do_not_specialize=["count"])
def _transfer(
    fine: tl.tensor, coarse: tl.tensor, index: tl.tensor, weight: tl.tensor, count: tl.tensor,
    K: tl.constexpr, WIDTH: tl.constexpr, GATHER: tl.constexpr, ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    c = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    inside = (row < count) & (c < WIDTH)
    if GATHER:
        total = tl.zeros([ROWS, BLOCK], tl.float32)
    else:
        total = tl.load(fine + row * WIDTH + c, mask=inside, other=0.0).to(tl.float32)
    for k in range(K):
        source = tl.load(index + row * K + k, mask=row < count, other=0).to(tl.int64) * WIDTH + c
        share = tl.load(weight + row * K + k, mask=row < count, other=0.0)
        if GATHER:
            total += share * tl.load(coarse + source, mask=inside, other=0.0).to(tl.float32)
        else:
            tl.atomic_add(coarse + source, share * total, mask=inside, sem="relaxed")
    if GATHER:
        tl.store(fine + row * WIDTH + c, total.to(fine.dtype.element_ty), mask=inside)


def _start(fine: Tensor, coarse: Tensor, index: Tensor, weight: Tensor, gather: bool) -> None:
    count, width = fine.shape
    block = channel_block(width)
    launch(
        _transfer, (triton.cdiv(count, _ROWS), triton.cdiv(width, block)), fine, coarse, index,
        weight, count, K=index.shape[1], WIDTH=width, GATHER=gather, ROWS=_ROWS, BLOCK=block,
    )  # fmt: skip


def weighted_gather(feat: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    out = feat.new_empty((len(index), feat.shape[1]))
    _start(out, feat, index, weight, gather=True)
    return out


def weighted_scatter(grad: Tensor, index: Tensor, weight: Tensor, points: int) -> Tensor:
    if torch.are_deterministic_algorithms_enabled():
        return twin.weighted_scatter(grad, index, weight, points)
    out = weight.new_zeros((points, grad.shape[1]))
    _start(grad, out, index, weight, gather=False)
    return out.to(grad.dtype)

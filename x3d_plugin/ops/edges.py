"""Gathered features combined with features that live on edges. On a CPU each is one fused kernel."""

from typing import Any, Optional

import torch
from torch import Tensor

from .backend import operator
from .neighbourhood import Neighbourhood
from .pointwise import FUSED_WIDTH, fusable
from .pooling import group


@operator("edges")
def _join(feat: Tensor, edges: Tensor, centre: Optional[Tensor], index: Tensor, multiply: bool) -> Tensor:
    return edges.new_empty(edges.shape)


@operator("edges")
def _join_backward(
    grad: Tensor, feat: Optional[Tensor], edges: Optional[Tensor], index: Tensor, points: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of `feat`, `edges` and `centre`. A sum passes no factors, and gets none for `edges`."""
    rows, _, width = grad.shape
    grad_edges = grad.new_empty((0 if edges is None else rows, *grad.shape[1:]))
    return grad.new_empty((points, width)), grad_edges, grad.new_empty((rows, width))


def _save_join(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    feat, edges, _, index, multiply = inputs
    ctx.points = feat.shape[0]
    ctx.save_for_backward(*((feat, edges) if multiply else (None, None)), index)


def _differentiate_join(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    feat, edges, index = ctx.saved_tensors
    grad_feat, grad_edges, grad_centre = _join_backward(grad, feat, edges, index, ctx.points)
    grad_centre = grad_centre if ctx.needs_input_grad[2] else None
    return grad_feat, grad if edges is None else grad_edges, grad_centre, None, None


@operator("edges")
def _attend(feat: Tensor, edges: Tensor, weights: Tensor, index: Tensor) -> Tensor:
    return feat.new_empty((index.shape[0], feat.shape[1]))


@operator("edges")
def _attend_backward(
    grad: Tensor, feat: Tensor, edges: Tensor, weights: Tensor, index: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return feat.new_empty(feat.shape), edges.new_empty(edges.shape), weights.new_empty(weights.shape)


torch.library.register_autograd(_join, _differentiate_join, setup_context=_save_join)
torch.library.register_autograd(
    _attend,
    lambda ctx, grad: (*_attend_backward(grad, *ctx.saved_tensors), None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def _fused(feat: Tensor, hood: Neighbourhood, edges: Tensor, *others: Any) -> bool:
    hood.support.check_features("feat", feat)
    width = feat.shape[1]
    return width % FUSED_WIDTH == 0 and fusable(feat, (edges, (*hood.index.shape, width)), *others)


def join(
    feat: Tensor, hood: Neighbourhood, edges: Tensor, *, multiply: bool = False, centre: Tensor | None = None
) -> Tensor:
    """`feat[j]` plus or times `edges` (M, K, C), then plus `centre[i]` (M, C): (M, K, C)."""
    if _fused(feat, hood, edges, (centre, (len(hood.centres), feat.shape[-1]))):
        return _join(feat, edges, centre, hood.index, multiply)
    joined = group(feat, hood) * edges if multiply else group(feat, hood) + edges
    return joined if centre is None else joined.add_(centre[:, None])


def attend(feat: Tensor, hood: Neighbourhood, edges: Tensor, weights: Tensor) -> Tensor:
    """Each centre's weighted sum of `feat[j] + edges`: (M, C). Channel `c` has `weights[i, k, c % H]`."""
    heads = weights.shape[-1]
    fits = heads % FUSED_WIDTH == 0 and feat.shape[-1] % heads == 0
    if fits and _fused(feat, hood, edges, (weights, (*hood.index.shape, heads))):
        return _attend(feat, edges, weights, hood.index)
    return (join(feat, hood, edges).unflatten(2, (-1, heads)) * weights[:, :, None]).sum(1).flatten(1)

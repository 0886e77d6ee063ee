"""Inverse-distance interpolation from a coarse cloud to a fine one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .backend import operator
from .cloud import Cloud
from .search import knn


@operator("interpolation")
def _weighted_gather(feat: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    return feat.new_empty((index.shape[0], feat.shape[1]))


@operator("interpolation")
def _weighted_scatter(grad: Tensor, index: Tensor, weight: Tensor, points: int) -> Tensor:
    return grad.new_empty((points, grad.shape[1]))


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.points = inputs[0].shape[0]
    ctx.save_for_backward(*inputs[1:])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _weighted_scatter(grad.contiguous(), *ctx.saved_tensors, ctx.points), None, None


torch.library.register_autograd(_weighted_gather, _backward, setup_context=_save)


def interpolate(feat: Tensor, coarse: Cloud, fine: Cloud, k: int = 3) -> Tensor:
    """Spread `feat` (M, C) to (N, C), weighing the `k` nearest by `1 / (distance + 1e-8)`."""
    coarse.check_features("feat", feat)
    index, squared = knn(coarse, fine, k)
    weight = squared.sqrt_().add_(1e-8).reciprocal_()
    weight /= sum(weight.split(1, dim=1))  # several times faster than a sum over so short an axis
    return _weighted_gather(feat.contiguous(), index, weight)


def sum_nearest(levels: Sequence[tuple[Tensor, Cloud]], fine: Cloud, weight: Tensor) -> Tensor:
    """For each fine point, the sum over (feat, cloud) levels of its nearest point's feature.

    `weight` (B, levels) scales each level's term, cloud by cloud.
    """
    rows, start = [], 0
    for feat, cloud in levels:
        cloud.check_features("feat", feat)
        rows.append(knn(cloud, fine, 1)[0] + start)
        start += len(cloud)
    weight = weight.to(fine.coord).expand(len(fine.sizes), len(levels)).index_select(0, fine.batch)
    return _weighted_gather(torch.cat([feat for feat, _ in levels]), torch.cat(rows, 1), weight)

"""BatchNorm as a scale and a shift, from statistics that were computed without its input."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..ops.pointwise import Affine

Norm = nn.modules.batchnorm._BatchNorm
Statistics = Callable[[], tuple[Tensor, Tensor]]


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
        ctx.group = group
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(grad, ctx.group), None


def is_synced(norm: Norm) -> bool:
    return (
        isinstance(norm, nn.SyncBatchNorm)
        and dist.is_initialized()
        and dist.get_world_size(norm.process_group) > 1
    )


def uses_batch(norm: Norm, count: int) -> bool:
    """A single value has no spread, so it is normalised by the running statistics."""
    return norm.training and (count > 1 or is_synced(norm))


def needs_whole_batch(module: nn.Module) -> bool:
    """Whether any part of `module` is training, so that its input may not be cut into chunks."""
    return any(part.training for part in module.modules())


@torch.no_grad()
def track(norm: Any, mean: Tensor, variance: Tensor, count: int | Tensor) -> None:
    """Update the running statistics as the module itself would."""
    norm.num_batches_tracked += 1
    momentum = 1 / float(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean.to(norm.running_mean.dtype), momentum)
    norm.running_var.lerp_((variance * (count / (count - 1))).to(norm.running_var.dtype), momentum)


def _over_ranks(norm: Any, mean: Tensor, variance: Tensor, count: int) -> tuple[Tensor, ...]:
    wide = mean.double()
    local = torch.stack([wide, variance + wide * wide, torch.ones_like(wide)]) * count
    first, second, total = _SumOverRanks.apply(local, norm.process_group)
    wide = first / total
    return wide.to(mean.dtype), (second / total - wide * wide).to(mean.dtype), total.detach()


def frozen(norm: Norm) -> Affine:
    """What `norm` does by its running statistics."""
    return Affine(norm.weight, norm.bias, norm.running_mean, norm.running_var, norm.eps)


def fold(norm: Norm, count: int, statistics: Statistics) -> tuple[Tensor, Tensor]:
    """`scale` and `shift` (C,) such that `norm(x) = x * scale + shift`, in float32 or better.

    `statistics` gives the mean and biased variance of the `count` values of `x`. It is called
    only in training, outside autocast, and autograd follows it.
    """
    if not uses_batch(norm, count):
        return frozen(norm).folded()
    with torch.autocast(norm.weight.device.type, enabled=False):
        mean, variance = statistics()
    total: int | Tensor = count
    if is_synced(norm):
        mean, variance, total = _over_ranks(norm, mean, variance, count)
    variance = variance.clamp(min=0)
    track(norm, mean, variance, total)
    return Affine(norm.weight, norm.bias, mean, variance, norm.eps).folded()


def linear_statistics(weight: Tensor, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of `weight @ u`, from those of `u`."""
    weight = weight.to(mean.dtype)
    return weight @ mean, (weight @ covariance * weight).sum(1)

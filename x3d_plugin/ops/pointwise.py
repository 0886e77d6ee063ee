"""Per-point linear maps and BatchNorm with what follows them. On a CPU each is one fused kernel."""

from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import functional as F

from .backend import WIDE_REGISTERS, backend_for, operator


@operator("linear")
def _linear(
    x: Tensor, weight: Tensor, scale: Optional[Tensor], shift: Optional[Tensor],
    residual: Optional[Tensor], relu: bool,
) -> Tensor:  # fmt: skip
    return x.new_empty((x.shape[0], weight.shape[0]))


@operator("linear")
def _linear_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), weight.new_empty(weight.shape)


def _save_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, scale, _, _, relu = inputs
    ctx.save_for_backward(x, weight, scale, output if relu else None)


def _differentiate_linear(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, scale, out = ctx.saved_tensors
    if out is not None:
        grad = grad * (out > 0)
    grad_x, grad_weight = _linear_backward(grad, x, weight if scale is None else weight * scale[:, None])
    grad_scale = None
    if scale is not None:
        grad_scale, grad_weight = (grad_weight * weight).sum(1), grad_weight * scale[:, None]
    grad_shift = grad.sum(0) if ctx.needs_input_grad[3] else None
    return (grad_x, grad_weight, grad_scale, grad_shift, grad if ctx.needs_input_grad[4] else None, None)


@operator("normalisation")
def _batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, residual: Optional[Tensor], eps: float, relu: bool
) -> tuple[Tensor, Tensor]:
    """The result, and (3, C): the mean, the inverse deviation and the variance."""
    return x.new_empty(x.shape), x.new_empty((3, x.shape[1]))


@operator("normalisation")
def _batch_norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, stats: Tensor,
    out: Optional[Tensor], relu: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    residual = x.new_empty((0 if out is None else x.shape[0], x.shape[1]))
    return x.new_empty(x.shape), torch.empty_like(weight), torch.empty_like(bias), residual


def _save_norm(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, bias, residual, _, ctx.relu = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(x, weight, bias, output[1], None if residual is None else output[0])


def _differentiate_norm(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    *grads, grad_residual = _batch_norm_backward(grad, *ctx.saved_tensors, ctx.relu)
    return *grads, grad_residual if ctx.needs_input_grad[3] else None, None, None


torch.library.register_autograd(_linear, _differentiate_linear, setup_context=_save_linear)
torch.library.register_autograd(_batch_norm, _differentiate_norm, setup_context=_save_norm)


def _fusable(x: Tensor, *others: tuple[Tensor | None, tuple[int, ...]]) -> bool:
    """Whether the CPU kernels take these tensors, each of which must have the shape beside it."""
    return (
        x.is_cpu
        and backend_for(x.device) == "numba"
        and x.dtype in (torch.float32, torch.float64)
        and x.dim() == 2
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and all(t is None or (t.dtype, t.shape) == (x.dtype, shape) for t, shape in others)
    )


def activate(x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    """Add the residual and apply the ReLU to a fresh tensor, in place where that is possible."""
    if residual is not None:
        x = x + residual
    return x.relu_() if relu else x


def linear(
    x: Tensor, weight: Tensor, shift: Tensor | None = None,
    *, scale: Tensor | None = None, residual: Tensor | None = None, relu: bool = False,
) -> Tensor:  # fmt: skip
    """`relu(x @ weight.T * scale + shift + residual)`, each part optional."""
    width, terms = weight.shape
    others = (weight, (width, x.shape[-1])), (scale, (width,)), (shift, (width,))
    if (
        WIDE_REGISTERS and x.dtype == torch.float32 and width % 16 == terms % 16 == 0
        and _fusable(x, *others, (residual, (x.shape[0], width)))
    ):  # fmt: skip
        return _linear(x, weight, scale, shift, residual, relu)
    if scale is not None:
        weight = (weight * scale[:, None]).to(weight.dtype)
    shift = None if shift is None else shift.to(weight.dtype)
    return activate(F.linear(x, weight, shift), residual, relu)


def fused_batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float, residual: Tensor | None, relu: bool
) -> tuple[Tensor, Tensor, Tensor] | None:
    """`relu(BN(x) + residual)` by the batch's statistics, with its mean and biased variance.

    None where no fused kernel applies, and PyTorch's own BatchNorm is the one to use.
    """
    others = (weight, x.shape[1:]), (bias, x.shape[1:]), (residual, x.shape)
    if x.shape[-1] % 16 or not _fusable(x, *others):
        return None
    out, stats = _batch_norm(x, weight, bias, residual, eps, relu)
    return out, stats[0], stats[2]

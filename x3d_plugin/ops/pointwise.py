"""Per-point linear maps and BatchNorm with what follows them. On a CPU each is one fused kernel."""

from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor
from torch.nn import functional as F

from .backend import WIDE_REGISTERS, backend_for, operator

FUSED_WIDTH = 16  # BatchNorm and the kernels on edges take multiples of this many channels


class Affine(NamedTuple):
    """`(x - mean) / sqrt(variance + eps) * scale + shift` by channel, without the parts that are None."""

    scale: Tensor
    shift: Tensor | None = None
    mean: Tensor | None = None
    variance: Tensor | None = None
    eps: float = 0.0

    def folded(self, bias: Tensor | None = None) -> tuple[Tensor, Any]:
        """The same map of `x + bias`, as one scale and one shift of `x`."""
        scale, shift = self.scale, self.shift
        if self.variance is not None:
            scale = scale * (at_least_float(self.variance) + self.eps).rsqrt()
        for term, sign in ((self.mean, -1), (bias, 1)):
            if term is not None:
                shift = (
                    sign * term * scale if shift is None else torch.addcmul(shift, term, scale, value=sign)
                )
        return scale, shift


def at_least_float(tensor: Tensor) -> Tensor:
    return tensor if tensor.itemsize >= 4 else tensor.float()


@operator("linear")
def _linear(
    x: Tensor, weight: Tensor, bias: Optional[Tensor], residual: Optional[Tensor], relu: bool,
    scale: Optional[Tensor], shift: Optional[Tensor], mean: Optional[Tensor], variance: Optional[Tensor],
    eps: float,
) -> Tensor:  # fmt: skip
    """The last five are an `Affine`, which only inference passes."""
    return x.new_empty((x.shape[0], weight.shape[0]))


@operator("linear")
def _linear_backward(grad: Tensor, x: Tensor, weight: Tensor, for_x: bool) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape if for_x else 0), weight.new_empty(weight.shape)


def _save_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], output if inputs[4] else None)


def _differentiate_linear(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight, out), (for_x, _, for_bias, for_residual) = ctx.saved_tensors, ctx.needs_input_grad[:4]
    if out is not None:
        grad = grad * (out > 0)
    grad_x, grad_weight = _linear_backward(grad, x, weight, for_x)
    grad_bias, grad_residual = grad.sum(0) if for_bias else None, grad if for_residual else None
    return grad_x if for_x else None, grad_weight, grad_bias, grad_residual, *[None] * 6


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


def fusable(x: Tensor, *others: tuple[Tensor | None, tuple[int, ...]]) -> bool:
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
    x: Tensor, weight: Tensor, bias: Tensor | None = None,
    *, norm: Affine | None = None, residual: Tensor | None = None, relu: bool = False,
) -> Tensor:  # fmt: skip
    """`relu(norm(x @ weight.T + bias) + residual)`, each part optional."""
    width, (*columns, eps) = weight.shape[:1], norm or (None, None, None, None, 0.0)
    others: list[Any] = [(column, width) for column in (bias, *columns)]
    fused = (
        WIDE_REGISTERS and x.dtype == torch.float32 and weight.numel() > 0
        and fusable(x, (weight, width + x.shape[1:]), (residual, x.shape[:1] + width), *others)
    )  # fmt: skip
    if norm is not None and (torch.is_grad_enabled() or not fused):
        scale, shift = norm.folded(bias)
        weight, bias = (weight * scale[:, None]).to(weight.dtype), shift
        columns = [None] * 4
    if fused:
        return _linear(x, weight, bias, residual, relu, *columns, eps)
    return activate(F.linear(x, weight, None if bias is None else bias.to(weight.dtype)), residual, relu)


def fused_batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float, residual: Tensor | None, relu: bool
) -> tuple[Tensor, Tensor, Tensor] | None:
    """`relu(BN(x) + residual)` by the batch's statistics, with its mean and biased variance.

    None where no fused kernel applies, and PyTorch's own BatchNorm is the one to use.
    """
    others = (weight, x.shape[1:]), (bias, x.shape[1:]), (residual, x.shape)
    if x.shape[-1] % FUSED_WIDTH or not fusable(x, *others):
        return None
    out, stats = _batch_norm(x, weight, bias, residual, eps, relu)
    return out, stats[0], stats[2]

"""A quick comparison of every kernel with its twin, on a given device."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from . import Cloud, attend, ball_query, edge_pool, farthest_points, interpolate, join, knn, linear
from .backend import using
from .pointwise import fused_batch_norm


def _with_gradients(function: Callable[..., Tensor], *leaves: Tensor) -> Callable[[], Any]:
    def run() -> Any:
        out = function(*leaves)
        return out, torch.autograd.grad(out.sin().sum(), leaves)

    return run


def _normalised(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    fused = fused_batch_norm(x, weight, bias, 1e-5, None, True)
    return F.batch_norm(x, None, None, weight, bias, True).relu() if fused is None else fused[0]


def _cases(device: torch.device) -> dict[str, Callable[[], Any]]:
    generator = torch.Generator().manual_seed(0)

    def leaf(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device).requires_grad_()

    cloud, counts = Cloud(leaf(400, 3), torch.tensor([3, 130, 400])), [1, 20, 50]
    with using("reference"):
        origin = farthest_points(cloud, counts)
        centres = cloud.derive(cloud.coord[origin], counts)
        hood = ball_query(cloud, centres, 0.9, 12, origin=origin)
    operands = leaf(400, 32), leaf(1, 4, 32), leaf(1, 4, 32), leaf(71, 4, 32)

    def fresh() -> Cloud:  # so that each backend builds its own spatial order
        return cloud.derive(cloud.coord)

    def pooling(**how: Any) -> Callable[[], Any]:
        def pool(feat: Tensor, value: Tensor, gate: Tensor, pos: Tensor) -> Tensor:
            return edge_pool(feat, hood, value=value, gate=gate, pos=pos, **how)

        return _with_gradients(pool, *operands)

    cases = {
        "farthest points": lambda: farthest_points(fresh(), counts),
        "ball query": lambda: ball_query(fresh(), centres, 0.9, 12).index,
        "kNN": lambda: knn(fresh(), centres, 5),
        "edge pooling": pooling(),
        "context by max": pooling(context=True),
        "context by mean": pooling(context=True, reduce="mean"),
        "interpolation": _with_gradients(lambda f: interpolate(f, centres, fresh()), leaf(71, 32)),
    }
    if device.type == "cpu":
        cases["linear"] = _with_gradients(linear, leaf(50, 32), leaf(64, 32), leaf(64))
        cases["BatchNorm"] = _with_gradients(_normalised, leaf(50, 32), leaf(32), leaf(32))
        edges = operands[0], leaf(71, 12, 32)
        cases["edge products"] = _with_gradients(lambda f, e: join(f, hood, e, multiply=True), *edges)
        cases["attention"] = _with_gradients(lambda f, *e: attend(f, hood, *e), *edges, leaf(71, 12, 16))
    return cases


def check_kernels(device: torch.device) -> Iterator[tuple[str, str | None]]:
    """Each operator's name, with what is wrong with it or None."""
    for name, run in _cases(device).items():
        try:
            with using("reference"):
                expected = run()
            torch.testing.assert_close(run(), expected, rtol=1e-3, atol=1e-3)
        except Exception as error:  # whatever it is, the remaining kernels should still be checked
            yield name, f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        else:
            yield name, None

"""Run by test_triton.py, without the interpreter: compiles what the operators would launch.

The operators run on CPU tensors, and Triton is told that its device has the architecture given.
Each launch is specialised and compiled as a real one would be, then prints a JSON line instead.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from x3d_plugin.ops.gpu import interpolation, ordering, pooling, sampling, search


def compile_instead(kernel, grid, *args, exact=False, **keywords):
    compiled = kernel.warmup(*args, grid=grid, enable_fp_fusion=not exact, **keywords)
    facts = dict(kernel=kernel.__name__, dtype=str(args[0].dtype), hash=compiled.hash)
    print(
        json.dumps(dict(facts, cubin=len(compiled.asm["cubin"]), fused="fma.rn.f32" in compiled.asm["ptx"]))
    )


def launch_everything(points, clouds):
    coord, order = torch.rand(points, 3), torch.arange(points).int()
    offset = torch.arange(points - clouds, points) + 1
    cloud = coord, offset, order
    ordering.spatial_order(coord, offset)
    sampling.farthest_points(*cloud, offset, points)
    search.knn(*cloud, *cloud, 3)
    search.knn(*cloud, *cloud, 24)
    for hashed in (False, True):
        search.ball_query(*cloud, *cloud, 32, 0.1 * clouds, hashed)

    index, delta = torch.zeros(points, 32).int(), torch.rand(points, 32, 3)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for width, planes, context, mean in [
            (64, (0, 0, (1, 4)), False, False),
            (48, ((1, 4), (1, 4), (points, 3)), False, False),
            (256, (0, (1, 4), (points, 4)), True, False),
            (256, (0, (1, 4), (points, 4)), True, True),
        ]:
            feat = torch.rand(points, width, dtype=dtype)
            maps = [torch.rand(*shape, width) if shape else None for shape in planes]
            geometry = index, delta, order, *([order if context else None] * 2)
            _, winner = pooling.edge_pool(feat, *maps, *geometry, mean, not mean)
            pooling.edge_pool_backward(feat, winner, points, feat, *maps, *geometry, mean)
        interpolation.weighted_gather(feat, index[:, :3], coord)
        interpolation.weighted_scatter(feat, index[:, :3], coord, points)


if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    device = dict(get_current_device=lambda: 0, get_current_stream=lambda _: 0)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target, **device))
    for module in (interpolation, ordering, pooling, sampling, search):
        module.launch = compile_instead
    launch_everything(32, 1)
    launch_everything(5003, 16)

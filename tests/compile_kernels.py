"""Run by test_triton.py, without the interpreter: compiles what the operators would launch.

Prints one JSON line per cubin. The operators run on CPU tensors with `launch` replaced, so the
signatures and constants are exactly those of real calls.
"""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from x3d_plugin.ops.gpu import interpolation, ordering, pooling, sampling, search

TYPES = {
    torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16",
    torch.int64: "*i64", torch.int32: "*i32", torch.uint8: "*u8", int: "i32", float: "fp32",
}  # fmt: skip


def compile_instead(kernel, grid, *args, exact=False, **keywords):
    keywords["enable_fp_fusion"] = not exact
    constants = {name: keywords.pop(name) for name in kernel.arg_names[len(args) :]}
    kinds = [TYPES[getattr(arg, "dtype", type(arg))] for arg in args]
    signature = dict(zip(kernel.arg_names, kinds + ["constexpr"] * len(constants)))
    integers = {name for name, kind in signature.items() if kind == "i32"}
    unspecialised = {param.name for param in kernel.params if param.do_not_specialize}
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    assembly = triton.compile(ASTSource(kernel, signature, constants), target, keywords).asm
    facts = dict(
        kernel=kernel.__name__,
        dtype=kinds[0],
        cubin=len(assembly["cubin"]),
        specialised=sorted(integers - unspecialised),
        fused="fma.rn.f32" in assembly["ptx"],
    )
    print(json.dumps(facts))


def main():
    for module in (interpolation, ordering, pooling, sampling, search):
        module.launch = compile_instead
    coord, offset, order = torch.rand(8, 3), torch.tensor([8]), torch.arange(8).int()
    cloud = coord, offset, order
    ordering.spatial_order(coord, offset)
    sampling.farthest_points(*cloud, offset, 8)
    search.knn(*cloud, *cloud, 3)
    search.knn(*cloud, *cloud, 24)
    for hashed in (False, True):
        search.ball_query(*cloud, *cloud, 32, 0.1, hashed)

    index, delta = torch.zeros(8, 32).int(), torch.rand(8, 32, 3)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for width, planes, context, mean in [
            (64, (0, 0, (1, 4)), False, False),
            (48, ((1, 4), (1, 4), (8, 3)), False, False),
            (256, (0, (1, 4), (8, 4)), True, False),
            (256, (0, (1, 4), (8, 4)), True, True),
        ]:
            feat = torch.rand(8, width, dtype=dtype)
            maps = [torch.rand(*shape, width) if shape else None for shape in planes]
            geometry = index, delta, order, *([order if context else None] * 2)
            _, winner = pooling.edge_pool(feat, *maps, *geometry, mean, not mean)
            pooling.edge_pool_backward(feat, winner, 8, feat, *maps, *geometry, mean)
        interpolation.weighted_gather(feat, index[:, :3], coord)
        interpolation.weighted_scatter(feat, index[:, :3], coord, 8)


if __name__ == "__main__":
    main()

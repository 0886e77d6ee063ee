"""The Morton order, in a cube set by percentiles so that stray points do not coarsen it."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import launch, load_points

_SAMPLES = 1024
_BLOCK = 512


@triton.jit
def _spread_cell(position: tl.tensor, centre: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """A 21-bit cell number, with two zero bits after each of its own."""
    cell = tl.minimum(tl.maximum((position - centre) * scale + 1048576.0, 0.0), 2097151.0)
    bits = cell.to(tl.int64)
    bits = (bits | bits << 32) & 0x1F00000000FFFF
    bits = (bits | bits << 16) & 0x1F0000FF0000FF
    bits = (bits | bits << 8) & 0x100F00F00F00F00F
    bits = (bits | bits << 4) & 0x10C30C30C30C30C3
    return (bits | bits << 2) & 0x1249249249249249


@triton.jit(do_not_specialize=["points", "clouds", "cloud_bits", "samples"])
def _morton_keys(
    coord: tl.tensor, offset: tl.tensor, sample: tl.tensor, keys: tl.tensor,
    points: tl.tensor, clouds: tl.tensor, cloud_bits: tl.tensor, samples: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), points - 1)
    cloud = tl.zeros([BLOCK], tl.int32)
    step = (1 << cloud_bits) >> 1
    while step > 0:  # a binary search for the last cloud that starts at or before each row
        later = cloud + step
        start = tl.load(offset + later - 1, mask=later < clouds, other=points)
        cloud = tl.where(start <= rows, later, cloud)
        step = step >> 1
    lx, ly, lz = load_points(sample, samples // 50)
    hx, hy, hz = load_points(sample, samples - 1 - samples // 50)
    extent = tl.maximum(tl.maximum(hx - lx, hy - ly), tl.maximum(hz - lz, 1e-15))
    scale = 262144.0 / extent  # the cube is eight times the bulk of the points
    x, y, z = load_points(coord, rows)
    code = _spread_cell(x, lx, scale) | _spread_cell(y, ly, scale) << 1
    code = code | _spread_cell(z, lz, scale) << 2
    shift = cloud_bits.to(tl.int64)
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK) < points
    tl.store(keys + rows, cloud.to(tl.int64) << (63 - shift) | code >> shift, mask=own)


def spatial_order(coord: Tensor, offset: Tensor) -> Tensor:
    sample = coord[:: triton.cdiv(len(coord), _SAMPLES)].sort(0).values.contiguous()
    keys = offset.new_empty(len(coord))
    launch(
        _morton_keys, (triton.cdiv(len(coord), _BLOCK),), coord, offset, sample, keys,
        len(coord), len(offset), (len(offset) - 1).bit_length(), len(sample), BLOCK=_BLOCK,
    )  # fmt: skip
    return keys.argsort(stable=True).int()

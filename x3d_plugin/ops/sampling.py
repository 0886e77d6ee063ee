"""Farthest-point sampling."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .backend import operator
from .cloud import Cloud


@operator("sampling")
def _farthest_points(coord: Tensor, offset: Tensor, order: Tensor, new_offset: Tensor, total: int) -> Tensor:
    return coord.new_empty(total, dtype=torch.int64)


def farthest_points(cloud: Cloud, counts: Sequence[int]) -> Tensor:
    """Rows of `counts[b]` points from each cloud, int64 (sum(counts),), in the order chosen.

    Exact, from each cloud's first point; ties go to the lowest unused row. A smaller count
    therefore gives a prefix of a larger one.
    """
    fits = all(1 <= count <= size for count, size in zip(counts, cloud.sizes))
    if len(counts) != len(cloud.sizes) or not fits:
        raise ValueError(f"counts is {list(counts)}; expected one per cloud, from 1 to {list(cloud.sizes)}")
    new_offset = cloud.ends_of(counts)
    return _farthest_points(cloud.coord, cloud.offset, cloud.order, new_offset, sum(counts))

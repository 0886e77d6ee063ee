"""Farthest-point sampling, one sample at a time."""

import torch
from torch import Tensor

from . import spans, squared_distances


def farthest_points(coord: Tensor, offset: Tensor, order: Tensor, new_offset: Tensor, total: int) -> Tensor:
    out = offset.new_empty(total)
    for (start, end), (first, last) in zip(spans(offset), spans(new_offset)):
        points = coord[start:end]
        far = torch.full_like(points[:, 0], torch.inf)
        for sample in range(first, last):
            chosen = far.argmax(0, keepdim=True)
            out[sample : sample + 1] = start + chosen
            far = far.minimum(squared_distances(points[chosen], points)[0])
            far.index_fill_(0, chosen, -1)
    return out

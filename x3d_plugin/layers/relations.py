"""The relation vectors of the implicit models (the supplement's Eq. 4 to 8), each (M, K, width).

As everywhere, offsets are over the radius; positions are as given.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..ops import Neighbourhood, nearest
from .structures import surface_normals

_TINY = 1e-8


def _squared(vectors: Tensor) -> Tensor:
    return vectors.square().sum(2, keepdim=True)


def pointnet2(hood: Neighbourhood) -> Tensor:
    """Centre minus neighbour."""
    return -hood.delta


def randla(hood: Neighbourhood) -> Tensor:
    """That, the two positions, and the squared distance."""
    centre = hood.centres.coord[:, None].expand_as(hood.delta)
    return torch.cat([-hood.delta, centre, hood.support.coord[hood.index], _squared(hood.delta)], 2)


def gam(hood: Neighbourhood) -> Tensor:
    """A depth gradient, zero where it is undefined, and the squared distance."""
    (x, y, z), squared = (-hood.delta).split(1, dim=2), _squared(hood.delta)
    gradient = z / squared.clamp(min=_TINY) * (x + y) / torch.hypot(x, y).clamp(min=_TINY)
    return torch.cat([gradient, squared], 2)


def repsurf(hood: Neighbourhood) -> Tensor:
    """Centre minus neighbour; the neighbour's normal, plane offset and spherical coordinates."""
    support, (x, y, z) = hood.support, hood.delta.split(1, dim=2)
    normal = surface_normals(nearest(support, support, 9).delta)
    plane = torch.cat([normal, (normal * support.coord).sum(1, keepdim=True)], 1)[hood.index]
    spherical = _squared(hood.delta).sqrt(), torch.atan2(torch.hypot(x, y), z), torch.atan2(y, x)
    return torch.cat([-hood.delta, plane, *spherical], 2)


RELATIONS: dict[str, tuple[Callable[[Neighbourhood], Tensor], int]] = {
    "pointnet2": (pointnet2, 3),
    "randla": (randla, 10),
    "gam": (gam, 2),
    "repsurf": (repsurf, 10),
}

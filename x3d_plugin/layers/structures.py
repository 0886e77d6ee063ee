"""Explicit structures: a descriptor of each neighbourhood, from its offsets alone."""

import math
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn


class Structure(nn.Module):
    """Maps offsets (M, K, 3) to descriptors (M, `channels`)."""

    channels: int

    def __init__(self, neighbours: int = 32) -> None:
        super().__init__()


STRUCTURES: dict[str, type[Structure]] = {}
S = TypeVar("S", bound=type[Structure])


def register_structure(name: str) -> Callable[[S], S]:
    """A class decorator that makes a `Structure` available as `x3d=dict(structure=name)`."""

    def register(structure: S) -> S:
        if STRUCTURES.setdefault(name, structure) is not structure:
            raise ValueError(f"a structure named {name!r} is already registered")
        return structure

    return register


@register_structure("pointhop")
class PointHop(Structure):
    """The centroids of the eight octants; zero for an empty one."""

    channels = 24

    def forward(self, delta: Tensor) -> Tensor:
        x, y, z = (delta > 0).to(torch.uint8).unbind(2)
        octants = torch.arange(8, dtype=torch.uint8, device=delta.device)[:, None]
        member = ((4 * x + 2 * y + z)[:, None] == octants).to(delta.dtype)
        return (member @ delta / member.sum(2, keepdim=True).clamp(min=1)).flatten(1)


def _shape_ratios(values: Tensor) -> Tensor:
    """Linearity, planarity and scatter from three descending values (M, 3)."""
    following = nn.functional.pad(values[:, 1:], (0, 1))
    return (values - following) / (values[:, :1] + 1e-10)


def _eigenvalues(matrix: Tensor) -> Tensor:
    """Of symmetric (M, 3, 3) matrices, descending, by the trigonometric solution of the cubic."""
    mean = matrix.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
    centred = matrix - mean * torch.eye(3, dtype=matrix.dtype, device=matrix.device)
    spread = (centred.square().sum((1, 2), keepdim=True) / 6).sqrt()
    a, b, c = (centred / spread.clamp(min=1e-100)).unbind(1)
    angle = ((a * torch.linalg.cross(b, c)).sum(1, keepdim=True) / 2).clamp(-1, 1).acos() / 3
    turns = torch.arange(3, dtype=matrix.dtype, device=matrix.device) * (2 * math.pi / 3)
    return (mean[:, 0] + 2 * spread[:, 0] * (angle - turns).cos()).clamp(min=0)


def _eigenvector(matrix: Tensor, others: Tensor) -> Tensor:
    """The unit eigenvector whose eigenvalue is not in `others` (M, 2), largest component positive."""
    identity = torch.eye(3, dtype=matrix.dtype, device=matrix.device)
    first, second = (matrix[:, None] - others[..., None, None] * identity).unbind(1)
    projector = first @ second  # a non-negative multiple of v vᵀ
    largest = projector.diagonal(dim1=1, dim2=2).argmax(1)[:, None, None]
    return nn.functional.normalize(projector.take_along_dim(largest, 1)[:, 0], dim=1, eps=1e-100)


def _covariance(delta: Tensor) -> Tensor:
    centred = delta.double() - delta.double().mean(1, keepdim=True)
    return centred.mT @ centred / delta.shape[1]


def surface_normals(delta: Tensor) -> Tensor:
    """(M, 3): the direction of least spread of offsets (M, K, 3), its largest component positive."""
    covariance = _covariance(delta)
    return _eigenvector(covariance, _eigenvalues(covariance)[:, :2]).to(delta.dtype)


@register_structure("pca")
class PCA(Structure):
    """Linearity, planarity and scatter, then the main axis and the normal.

    The axis is scaled by the linearity and the normal by the planarity, so each fades out where
    it stops being defined.
    """

    channels = 9

    def forward(self, delta: Tensor) -> Tensor:
        covariance = _covariance(delta)
        values = _eigenvalues(covariance)
        ratios = _shape_ratios(values)
        axis = _eigenvector(covariance, values[:, 1:]) * ratios[:, :1]
        normal = _eigenvector(covariance, values[:, :2]) * ratios[:, 1:2]
        return torch.cat([ratios, axis, normal], 1).to(delta.dtype)


@register_structure("pca_svd")
class UncentredSVD(Structure):
    """The authors' PCA: shape ratios of singular values, extent per axis, and the first direction.

    The direction's sign is whatever `torch.linalg.svd` returns on this device.
    """

    channels = 9

    def forward(self, delta: Tensor) -> Tensor:
        if delta.shape[1] < 3:
            delta = nn.functional.pad(delta, (0, 0, 0, 3 - delta.shape[1]))
        _, values, directions = torch.linalg.svd(delta, full_matrices=False)
        extent = (values[..., None] * directions.abs()).sum(1)
        return torch.cat([_shape_ratios(values), extent, directions[:, 0]], 1)


@register_structure("lle")
class LinearReconstruction(Structure):
    """LLE's weights, which sum to 1 and best rebuild the centre from its other neighbours, times K.

    A ridge in proportion to the Gram matrix's trace keeps flat and padded neighbourhoods finite.
    That matrix has rank 3, so a 3 x 3 system solves it.
    """

    RIDGE = 1e-3

    def __init__(self, neighbours: int = 32) -> None:
        super().__init__()
        self.channels = neighbours

    def forward(self, delta: Tensor) -> Tensor:
        d = delta.double()
        scatter = d.mT @ d
        ridge = self.RIDGE * scatter.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-60
        system = scatter + ridge * torch.eye(3, dtype=d.dtype, device=d.device)
        weights = 1 - d @ torch.linalg.solve_ex(system, d.sum(1)[..., None]).result
        weights = weights[..., 0] * (d != 0).any(2)
        return (weights * (self.channels / weights.sum(1, keepdim=True).clamp(min=1e-12))).to(delta.dtype)

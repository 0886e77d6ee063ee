"""Notices a radius in the wrong unit, which would silently cut every point off from the rest."""

import statistics
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

PROBES = 16
MIN_POINTS = 64  # fewer say nothing about a dataset
RADIUS_OVER_SPACING = 2.5  # of the published recipes: 0.1 on a 0.04 grid, 0.05 on a 0.02 grid


class Reach(NamedTuple):
    """A model's option that is a length, and the multiple of the points' spacing that suits it."""

    option: str
    value: float
    spacings: float


def measure(coord: Tensor) -> Tensor:
    """(PROBES,): the distance from each of a few points to the nearest other position."""
    rows = (probe * (len(coord) - 1) // (PROBES - 1) for probe in range(PROBES))
    distances = (torch.linalg.vector_norm(coord - coord[row], dim=1) for row in rows)
    return torch.stack([torch.where(d > 0, d, torch.inf).min() for d in distances])


def warn_if_sparse(distances: Sequence[float], reach: Reach) -> None:
    spacing, radius = (statistics.median(distances), reach.value * RADIUS_OVER_SPACING / reach.spacings)
    if sum(distance < radius for distance in distances) <= 1 and spacing < float("inf"):
        warnings.warn(
            f"{reach.option}={reach.value:g} leaves almost every point alone: the points are "
            f"about {spacing:.3g} apart. Check their unit, or try "
            f"{reach.option}={reach.spacings * spacing:.2g}.",
            stacklevel=2,
        )

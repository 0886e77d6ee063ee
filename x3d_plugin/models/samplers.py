"""The two ways to thin a batch into levels. Neither reads from the device by itself."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ..ops import Cloud, farthest_points
from ..ops.ranking import scramble
from . import ranks
from .pyramid import Pyramid


class Sampler(Protocol):
    def survey(self, coord: Tensor, offset: Tensor) -> Tensor:
        """What must reach the host with the batch's one read. The batch is not yet validated."""

    def pyramid(self, cloud: Cloud, facts: list[float]) -> Pyramid:
        """The levels, given the `survey`, flattened."""


def _running_totals(values: Tensor, offset: Tensor) -> Tensor:
    """(R, B): the sums of `values` (R, N) up to each cloud's end."""
    return values.cumsum(1)[:, (offset - 1).clamp(0, values.shape[1] - 1)]


def _totals(running: list[float], cloud: Cloud) -> list[list[int]]:
    rows = (running[i : i + len(cloud.sizes)] for i in range(0, len(running), len(cloud.sizes)))
    return [[int(b - a) for a, b in itertools.pairwise([0, *row])] for row in rows]


def _prefix(cloud: Cloud, counts: list[int]) -> Tensor:
    """The rows of each cloud's first points."""
    total, ends = sum(counts), cloud.ends_of([0, *counts])
    skipped = torch.repeat_interleave(cloud.starts - ends[:-1], ends.diff(), output_size=total)
    return skipped + torch.arange(total, device=ends.device)


@dataclass
class FarthestSampler:
    """One sampling gives every level: sampling an FPS-ordered cloud again returns its prefix."""

    strides: Sequence[int]
    fps_rank: Tensor | None = None

    def survey(self, coord: Tensor, offset: Tensor) -> Tensor:
        if self.fps_rank is None:
            return offset[:0]
        return _running_totals(ranks.tally(self.fps_rank, coord), offset)

    def pyramid(self, cloud: Cloud, facts: list[float]) -> Pyramid:
        pyramid = Pyramid(cloud)
        for stride in self.strides:
            finer = pyramid.levels[-1]
            counts = [max(1, size // stride) for size in finer.sizes]
            if finer is not cloud:
                origin = _prefix(finer, counts)
            elif self.fps_rank is None:
                origin = farthest_points(cloud, counts)
            else:
                order = ranks.ranked_order(self.fps_rank, cloud, _totals(facts, cloud), counts)
                origin = order[_prefix(cloud, counts)]
            pyramid.add(origin, counts)
        return pyramid


def cell_keys(cells: Tensor, cloud: Tensor | int = 0) -> Tensor:
    """A 64-bit hash of integer cells (N, 3), so that no grid has to span the bounding box."""
    x, y, z = cells.unbind(1)
    key = x * 0x1E3779B97F4A7C15 + y * 0x42B2AE3D27D4EB4F
    return key + z * 0x165667B19E3779F9 + cloud * 0x27D4EB2F165667C5


@dataclass
class GridSampler:
    """One point of each cell, the cells doubling from `2 * size`, anchored at a cloud's first point.

    A fixed hash of the index picks the point, so the choice is unbiased and the levels are nested.
    """

    size: float
    levels: int

    def survey(self, coord: Tensor, offset: Tensor) -> Tensor:
        rows = torch.arange(len(coord), device=coord.device)
        cloud = torch.searchsorted(offset[:-1], rows, right=True)
        first = torch.nn.functional.pad(offset, (1, 0))[cloud].clamp(0, len(coord) - 1)
        order = scramble(rows - first).argsort(stable=True)
        cells = ((coord - coord[first]) / self.size).floor().long()[order]
        cloud, self.kept = cloud[order], rows.new_empty((self.levels, len(coord)), dtype=torch.bool)
        for level, kept in enumerate(self.kept, start=1):
            keys, places = cell_keys(cells >> level, cloud).sort(stable=True)
            kept.scatter_(0, order[places], keys.diff(prepend=keys[:1] + 1) != 0)
        return _running_totals(self.kept, offset)

    def pyramid(self, cloud: Cloud, facts: list[float]) -> Pyramid:
        pyramid, kept = Pyramid(cloud), self.kept
        for counts in _totals(facts, cloud):
            origin = (~kept[0]).byte().argsort(stable=True)[: sum(counts)]
            pyramid.add(origin, counts)
            kept = kept[1:, origin]
        return pyramid

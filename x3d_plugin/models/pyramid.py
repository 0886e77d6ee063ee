"""The levels of a batch: geometry that depends on coordinates alone, computed once per pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..ops import Cloud, Neighbourhood, ball_query, farthest_points


def thinned(sizes: Sequence[int], stride: int) -> list[int]:
    return [max(1, size // stride) for size in sizes]


@dataclass
class Pyramid:
    """`levels[0]` is the input; `origins[l]` holds the rows of level `l - 1` that level `l` keeps."""

    levels: list[Cloud]
    origins: list[Tensor | None]

    def add(self, origin: Tensor, sizes: Sequence[int]) -> None:
        finer = self.levels[-1]
        self.levels.append(finer.derive(finer.coord.index_select(0, origin), sizes))
        self.origins.append(origin)

    def ball(
        self, support: int, centres: int, radius: float, k: int, hashed: bool
    ) -> Neighbourhood:
        """A ball query between a level and itself or the next. Only the input can be badly sorted."""
        origin = None if centres == support else self.origins[centres]
        return ball_query(
            self.levels[support], self.levels[centres], radius, k,
            hashed=hashed and support == 0, origin=origin,
        )  # fmt: skip


def _prefix(cloud: Cloud, counts: list[int]) -> Tensor:
    """The rows of each cloud's first points."""
    total, ends = sum(counts), cloud.ends_of([0, *counts])
    skipped = torch.repeat_interleave(cloud.starts - ends[:-1], ends.diff(), output_size=total)
    return skipped + torch.arange(total, device=ends.device)


def farthest_pyramid(cloud: Cloud, strides: Sequence[int], order: Tensor | None = None) -> Pyramid:
    """One sampling gives every level: sampling an FPS-ordered cloud again returns its prefix.

    `order` is the sampling order of the input, where that is already known.
    """
    pyramid = Pyramid([cloud], [None])
    for stride in strides:
        finer = pyramid.levels[-1]
        counts = thinned(finer.sizes, stride)
        if finer is not cloud:
            origin = _prefix(finer, counts)
        else:
            origin = (
                farthest_points(cloud, counts) if order is None else order[_prefix(cloud, counts)]
            )
        pyramid.add(origin, counts)
    return pyramid

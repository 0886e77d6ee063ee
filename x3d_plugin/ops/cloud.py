"""Packed point clouds, validated once so that no kernel can read out of bounds."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .backend import operator
from .lazy import Lazy
from .ranking import MAX_POINTS

MAX_COORDINATE = 1e15  # squared distances stay finite in float32


@operator("ordering")
def _spatial_order(coord: Tensor, offset: Tensor) -> Tensor:
    return coord.new_empty(coord.shape[0], dtype=torch.int32)


def describe(value: Any) -> str:
    """What an argument is, for an error message."""
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)} on {value.device}"
    return type(value).__name__


def _check_layout(coord: Any, offset: Any) -> None:
    if not (
        isinstance(coord, Tensor) and coord.is_floating_point() and coord.shape[1:] == (3,)
    ):  # fmt: skip
        dense = isinstance(coord, Tensor) and coord.dim() == 3
        hint = ": pack a dense batch as coord.flatten(0, 1), with an offset" if dense else ""
        raise ValueError(f"coord is {describe(coord)}; expected a float tensor (N, 3){hint}")
    if not 0 < len(coord) <= MAX_POINTS:
        raise ValueError(f"coord has {len(coord):,} points; expected 1 to {MAX_POINTS:,}")
    if not (
        isinstance(offset, Tensor) and offset.dtype in (torch.int32, torch.int64)
        and offset.dim() == 1 and len(offset)
    ):  # fmt: skip
        raise ValueError(f"offset is {describe(offset)}; expected an integer tensor (B,) of cumulative ends")


def _sizes(ends: list[int], points: int) -> tuple[int, ...]:
    sizes = tuple(end - start for start, end in itertools.pairwise([0, *ends]))
    shown = str(ends) if len(ends) <= 8 else f"{str(ends[:6])[:-1]}, ..., {ends[-1]}]"
    if ends[-1] != points:
        hint = "; these are counts, so pass offset.cumsum(0)" if sum(ends) == points else ""
        raise ValueError(
            f"offset is {shown}; expected cumulative ends that finish at {points}, the number of points{hint}"
        )
    if min(sizes) < 1:
        raise ValueError(
            f"offset is {shown}, which leaves cloud {sizes.index(min(sizes))} empty; "
            "expected strictly increasing ends with no leading 0"
        )
    return sizes


class Cloud:
    """A batch of clouds: `coord` (N, 3), and `offset` (B,), the cumulative ends.

    Coordinates are constants, kept in float64 if they come so and in float32 otherwise.
    Validation reads back from the device once. Whatever else the caller needs on the host can
    travel with that read: `probe(coord, offset)` gives a vector that arrives as `probed`.
    """

    def __init__(
        self, coord: Tensor, offset: Tensor, probe: Callable[[Tensor, Tensor], Tensor] | None = None
    ) -> None:
        _check_layout(coord, offset)
        self.coord = coord.detach().to(torch.promote_types(coord.dtype, torch.float32)).contiguous()
        self.offset = offset.to(coord.device, torch.int64, non_blocking=coord.is_cuda).contiguous()
        facts = [self.coord.abs().max()[None].double(), self.offset.double()]
        if probe is not None:
            facts.append(probe(self.coord, self.offset).double())
        reach, *rest = torch.cat(facts).tolist()
        if not reach <= MAX_COORDINATE:
            raise ValueError(f"coord holds {reach:g}; expected finite values within ±{MAX_COORDINATE:g}")
        self.sizes = _sizes([int(end) for end in rest[: len(offset)]], len(coord))
        self.probed: list[float] = rest[len(offset) :]

    def derive(self, coord: Tensor, sizes: Sequence[int] | None = None) -> "Cloud":
        """A batch made from this one's points, which needs no second validation."""
        cloud = object.__new__(Cloud)
        cloud.coord, cloud.probed = coord, []
        cloud.sizes = self.sizes if sizes is None else tuple(sizes)
        cloud.offset = self.offset if sizes is None else self.ends_of(sizes)
        return cloud

    def ends_of(self, sizes: Sequence[int]) -> Tensor:
        ends = torch.tensor(list(itertools.accumulate(sizes)))
        return ends.to(self.coord.device, non_blocking=True)

    def __len__(self) -> int:
        return self.coord.shape[0]

    @Lazy
    def starts(self) -> Tensor:
        """(B,): the row of each cloud's first point."""
        return torch.nn.functional.pad(self.offset[:-1], (1, 0))

    @Lazy
    def batch(self) -> Tensor:
        """(N,): each point's cloud."""
        return torch.repeat_interleave(self.offset - self.starts, output_size=len(self))

    @Lazy
    def order(self) -> Tensor:
        """(N,) int32: each cloud's rows, arranged so that short runs are compact in space."""
        return _spatial_order(self.coord, self.offset)

    def check_features(self, name: str, feat: Any, width: int | None = None) -> None:
        if not (
            isinstance(feat, Tensor) and feat.is_floating_point() and feat.dim() == 2
            and feat.shape[0] == len(self) and width in (None, feat.shape[1])
            and feat.device == self.coord.device
        ):  # fmt: skip
            raise ValueError(
                f"{name} is {describe(feat)}; expected a float tensor "
                f"({len(self)}, {width or 'C'}) on {self.coord.device}"
            )

    def reduce(self, feat: Tensor, how: str) -> Tensor:
        """(B, C): the "max" or "mean" of `feat` (N, C) over each cloud."""
        if len(set(self.sizes)) == 1:
            dense = feat.unflatten(0, (len(self.sizes), -1))
            return dense.amax(1) if how == "max" else dense.mean(1)
        wide = feat.to(torch.promote_types(feat.dtype, torch.float32))
        start = -torch.inf if how == "max" else 0.0
        out = wide.new_full((len(self.sizes), feat.shape[1]), start)
        rows = self.batch[:, None].expand_as(feat)
        if how == "max":
            return out.scatter_reduce(0, rows, wide, "amax").to(feat.dtype)
        return (out.scatter_add(0, rows, wide) / (self.offset - self.starts)[:, None]).to(feat.dtype)

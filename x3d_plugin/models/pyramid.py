"""The levels of a batch: geometry that depends on coordinates alone, computed once per pass."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ..ops import Cloud, Neighbourhood, ball_query, nearest


class Traced(NamedTuple):
    feat: Tensor  # (M, C), of `hood.centres`
    hood: Neighbourhood


class Pyramid:
    """`levels[0]` is the input; `origins[l]` holds the rows of level `l - 1` that level `l` keeps.

    A search runs between a level and itself, or a level and the next.
    """

    def __init__(self, cloud: Cloud) -> None:
        self.levels = [cloud]
        self.origins: dict[int, Tensor] = {}
        self.traced: list[Traced] | None = None

    def add(self, origin: Tensor, sizes: Sequence[int]) -> None:
        finer, self.origins[len(self.levels)] = self.levels[-1], origin
        self.levels.append(finer.derive(finer.coord.index_select(0, origin), sizes))

    def _origin(self, support: int, centres: int) -> Tensor | None:
        return None if centres == support else self.origins[centres]

    def ball(self, support: int, centres: int, radius: float, k: int, hashed: bool) -> Neighbourhood:
        """Only the input can be badly sorted, so only it is ever hashed."""
        clouds, origin = ((self.levels[support], self.levels[centres]), self._origin(support, centres))
        return ball_query(*clouds, radius, k, hashed=hashed and support == 0, origin=origin)

    def nearest(self, support: int, centres: int, k: int, scale: float = 1) -> Neighbourhood:
        clouds, origin = ((self.levels[support], self.levels[centres]), self._origin(support, centres))
        return nearest(*clouds, k, scale=scale, origin=origin)

    def note(self, feat: Tensor, hood: Neighbourhood) -> None:
        """Keep a stage's result, if someone asked for a trace."""
        if self.traced is not None:
            self.traced.append(Traced(feat, hood))

"""The X-3D block: structure kernel, pooling and neighbourhood context propagation (NCP)."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from ..ops import Neighbourhood, edge_pool
from ..options import choose, parse, require
from .context import Arrangement, ContextPool
from .kernel import StructureEmbedding, StructureKernel
from .position import PositionEncoding
from .structures import STRUCTURES


@dataclass(frozen=True)
class X3DOptions:
    """The defaults follow the paper's supplement; docs/options.md describes each."""

    structure: str = "pointhop"
    absolute: bool = False
    hidden: int = 32
    denoise: bool = True
    kernel_norm: Literal["batch", "rms"] = "batch"
    ncp: Literal["mean", "max", False] = "mean"
    arrangement: Arrangement = "parallel"

    def __post_init__(self) -> None:
        choose("structure", self.structure, STRUCTURES)
        require(self.hidden > 0, "hidden", self.hidden, "a positive number")

    def context_pool(self, channels: int) -> ContextPool | None:
        return ContextPool(channels, self.ncp, self.arrangement) if self.ncp else None

    def structure_kernel(self, channels: int, neighbours: int) -> tuple[StructureEmbedding, StructureKernel]:
        embedding = StructureEmbedding(self.structure, self.hidden, self.denoise, self.absolute, neighbours)
        return embedding, StructureKernel(channels, self.hidden, self.kernel_norm)


class X3DBlock(nn.Module):
    """Pools features (N, C) of a neighbourhood's support into its centres, giving (M, C).

    The keyword options are those of `X3DOptions`; `neighbours` is the K of the search.
    `gate=False` leaves out the static position encoding, for callers that apply their own.
    """

    def __init__(self, channels: int, neighbours: int = 32, gate: bool = True, **options: Any) -> None:
        super().__init__()
        self.options = o = parse(X3DOptions, options)
        self.gate = PositionEncoding(channels) if gate else None
        self.embedding, self.kernel = o.structure_kernel(channels, neighbours)
        self.fusion = o.context_pool(channels)

    def forward(self, feat: Tensor, hood: Neighbourhood, value: Tensor | None = None) -> Tensor:
        """`value` is the optional map of `edge_pool`, for families that add offsets to features."""
        maps: dict[str, Any] = dict(value=value, pos=self.kernel(self.embedding(hood), hood))
        if self.gate is not None:
            maps["gate"] = self.gate(hood)
        return (self.fusion or edge_pool)(feat, hood, **maps)

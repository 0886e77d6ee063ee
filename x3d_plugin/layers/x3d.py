"""The X-3D block: structure kernel, pooling and neighbourhood context propagation (NCP)."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ..ops import Neighbourhood, edge_pool
from ..options import choose, parse, require
from .dense import Dense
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

    def __post_init__(self) -> None:
        choose("structure", self.structure, STRUCTURES)
        require(self.hidden > 0, "hidden", self.hidden, "a positive number")


class ContextFusion(nn.Module):
    """NCP's MLP, which joins a centre's own pooled feature with the context that reached it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.join = Dense(2 * channels, channels, bias=True)
        self.mix = Dense(channels, channels, bias=True)

    def forward(self, local: Tensor, context: Tensor) -> Tensor:
        return self.mix(self.join(torch.cat([local, context], 1)))


class X3DBlock(nn.Module):
    """Pools features (N, C) of a neighbourhood's support into its centres, giving (M, C).

    The keyword options are those of `X3DOptions`; `neighbours` is the K of the search.
    `gate=False` leaves out the static position encoding, for callers that apply their own.
    """

    def __init__(
        self, channels: int, neighbours: int = 32, gate: bool = True, **options: Any
    ) -> None:
        super().__init__()
        self.options = o = parse(X3DOptions, options)
        self.gate = PositionEncoding(channels) if gate else None
        self.embedding = StructureEmbedding(
            o.structure, o.hidden, o.denoise, o.absolute, neighbours
        )
        self.kernel = StructureKernel(channels, o.hidden, o.kernel_norm)
        self.fusion = ContextFusion(channels) if o.ncp else None

    def forward(self, feat: Tensor, hood: Neighbourhood, value: Tensor | None = None) -> Tensor:
        """`value` is the optional map of `edge_pool`, for families that add offsets to features."""
        maps: dict[str, Any] = dict(value=value, pos=self.kernel(self.embedding(hood), hood))
        if self.gate is not None:
            maps["gate"] = self.gate(hood)
        local = edge_pool(feat, hood, **maps)
        if self.fusion is None or not self.options.ncp:
            return local
        return self.fusion(
            local, edge_pool(feat, hood, reduce=self.options.ncp, context=True, **maps)
        )

"""From a neighbourhood's explicit structure to the kernel that is applied to its offsets."""

from typing import Literal

import torch
from torch import Tensor, nn

from ..ops import Neighbourhood, linear
from ..ops.pointwise import at_least_float
from ..options import choose
from .folding import fold, linear_statistics
from .structures import STRUCTURES


class Denoise(nn.Module):
    """The embedding (M, H) attends over linear maps of the offsets, and adds what it finds."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.key, self.value = nn.Linear(3, hidden), nn.Linear(3, hidden)

    def forward(self, embedding: Tensor, delta: Tensor) -> Tensor:
        # The key's bias moves all of a row's scores alike. It stays in the graph, with no
        # effect, because distributed training wants a gradient for every parameter.
        query = embedding @ (self.key.weight + 0 * self.key.bias[:, None])
        weights = (query[:, None] @ delta.mT).softmax(2)
        return embedding + self.value((weights @ delta)[:, 0])


class StructureEmbedding(nn.Module):
    """Each neighbourhood's structure as (M, hidden).

    `absolute` puts the offsets' deviation and the centre's own position before the descriptor.
    """

    def __init__(
        self,
        structure: str = "pointhop",
        hidden: int = 32,
        denoise: bool = True,
        absolute: bool = False,
        neighbours: int = 32,
    ) -> None:
        super().__init__()
        self.structure = choose("structure", structure, STRUCTURES)(neighbours)
        self.absolute = absolute
        self.linear = nn.Linear(self.structure.channels + 6 * absolute, hidden)
        self.norm = nn.LayerNorm(hidden)
        self.denoise = Denoise(hidden) if denoise else None

    def forward(self, hood: Neighbourhood) -> Tensor:
        delta, dtype = hood.delta, self.linear.weight.dtype
        with torch.autocast(delta.device.type, enabled=False):
            descriptor = self.structure(delta)
            if self.absolute:
                centred = delta - delta.mean(1, keepdim=True)
                deviation = (centred.square().sum(1) / max(delta.shape[1] - 1, 1)).sqrt()
                descriptor = torch.cat([deviation, hood.centres.coord, descriptor], 1)
            embedding = self.norm(self.linear(descriptor.to(dtype)))
            return embedding if self.denoise is None else self.denoise(embedding, delta.to(dtype))


def _product_moments(embedding: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and covariance, over all edges, of the outer product of (d, 1) and (embedding, 1)."""
    count, k, _ = delta.shape
    h = nn.functional.pad(embedding.to(delta.dtype), (0, 1), value=1)
    centroid = delta.mean(1, keepdim=True)
    means = (nn.functional.pad(centroid, (0, 1), value=1).mT * h[:, None]).flatten(1)
    mean = means.mean(0)
    between = (means - mean).T @ (means - mean)
    spread = (delta - centroid).mT @ (delta - centroid) / k
    within = (spread.view(count, 9, 1) * h[:, None]).flatten(1).T @ h
    within = within.view(3, 3, h.shape[1], -1).transpose(1, 2).reshape(3 * h.shape[1], -1)
    return mean, (between + nn.functional.pad(within, (0, h.shape[1], 0, h.shape[1]))) / count


class StructureKernel(nn.Module):
    """Generates each centre's map of offsets from its embedding, in the form `edge_pool` takes.

    With `norm="batch"` the map is (M, 4, C) and includes a BatchNorm over all edges. With "rms" it
    is (M, 3, C), each entry divided by its root mean square over the cloud's centres.
    """

    def __init__(self, channels: int, hidden: int = 32, norm: Literal["batch", "rms"] = "batch") -> None:
        super().__init__()
        self.rows = choose("kernel_norm", norm, {"batch": 4, "rms": 3})
        self.generator = nn.Linear(hidden, self.rows * channels)
        self.norm = nn.BatchNorm1d(channels) if norm == "batch" else None

    def forward(self, embedding: Tensor, hood: Neighbourhood) -> Tensor:
        embedding = at_least_float(embedding)
        weight, bias = (p.to(embedding.dtype) for p in (self.generator.weight, self.generator.bias))
        with torch.autocast(embedding.device.type, enabled=False):
            if self.norm is None:
                maps, centres = linear(embedding, weight, bias), hood.centres
                power = centres.reduce(maps.square(), "mean").clamp(min=1e-20)
                maps = maps * power.rsqrt().index_select(0, centres.batch)
            else:
                maps = linear(embedding, *self._folded(weight, bias, embedding, hood))
        return maps.unflatten(1, (self.rows, -1))

    def _folded(
        self, weight: Tensor, bias: Tensor, embedding: Tensor, hood: Neighbourhood
    ) -> tuple[Tensor, Tensor]:
        """An edge's response is linear in (d, 1) ⊗ (embedding, 1), so the BatchNorm folds in here."""

        def statistics() -> tuple[Tensor, Tensor]:
            joined = torch.cat([weight, bias[:, None]], 1).unflatten(0, (4, -1))
            moments = _product_moments(embedding, hood.delta)
            return linear_statistics(joined.transpose(0, 1).flatten(1), *moments)

        assert self.norm is not None
        scale, shift = fold(self.norm, hood.index.numel(), statistics)
        scale, shift = scale.repeat(4), nn.functional.pad(shift, (3 * len(shift), 0))
        return (weight * scale[:, None]).to(weight.dtype), (bias * scale + shift).to(bias.dtype)

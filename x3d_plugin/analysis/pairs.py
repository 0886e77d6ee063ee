"""A stage's frozen features on pairs of nearby points, with the geometry that truly relates them."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from ..layers.structures import surface_normals
from ..models import Backbone
from ..ops import Cloud, knn, nearest

NEIGHBOURS, CENTRES, GRAPH_NEIGHBOURS = 16, 128, 10


@dataclass
class Pairs:
    """S centres, each with its K nearest points of the same stage. Lengths are over the row's longest."""

    centre: Tensor  # (S, C) features
    neighbour: Tensor  # (S, K, C)
    offset: Tensor  # (S, K, 3)
    geodesic: Tensor  # (S, K), infinite where the surface does not join the two
    normal: Tensor  # (S, K, 3), the neighbour's


def _single(coord: Tensor) -> Cloud:
    return Cloud(coord, torch.tensor([len(coord)]))


def surface_graph(coord: Tensor) -> csr_array:
    """Each point joined to its nearest, by Euclidean length."""
    cloud = _single(coord)
    index, squared = knn(cloud, cloud, min(GRAPH_NEIGHBOURS + 1, len(coord)))
    starts = np.arange(0, index.numel() + 1, index.shape[1], dtype=np.int32)
    lengths = squared.sqrt().clamp(min=1e-12).flatten().double().numpy()
    return csr_array((lengths, index.flatten().numpy(), starts), shape=(len(coord),) * 2)


def geodesics(graph: csr_array, sources: np.ndarray, targets: np.ndarray, limit: float = np.inf) -> Tensor:
    """(S, K): the shortest paths from each source to its row of targets."""
    lengths = dijkstra(graph, directed=False, indices=sources, limit=limit)
    return torch.from_numpy(np.take_along_axis(lengths, targets, 1))


@torch.no_grad()
def stage_pairs(model: Backbone, batch: Mapping[str, Any], with_paths: Container[int]) -> dict[int, Pairs]:
    """For one cloud, by stage from 1. A stage of too few points is left out.

    Geodesics are slow to find, so only the stages in `with_paths` get them.
    """
    device = next(model.parameters()).device
    _, stages = model.eval().trace({key: value.to(device) for key, value in batch.items()})
    cloud, result = _single(batch["coord"]), {}
    graph, normals = (surface_graph(cloud.coord), surface_normals(nearest(cloud, cloud, NEIGHBOURS).delta))
    for number, (feat, hood) in enumerate(stages, start=1):
        level, feat = _single(hood.centres.coord.cpu()), feat.float().cpu()
        if len(level) <= NEIGHBOURS:
            continue
        chosen = torch.randperm(len(level))[:CENTRES]
        near = nearest(level, _single(level.coord[chosen]), NEIGHBOURS + 1)
        index, offset = near.index[:, 1:], near.delta[:, 1:]
        reach, rows = offset[:, -1].norm(dim=1).clamp(min=1e-12), knn(cloud, level, 1)[0][:, 0]
        limit = 4 * float(reach.max()) if number in with_paths else 0
        paths = geodesics(graph, rows[chosen].numpy(), rows[index].numpy(), limit)
        geodesic = (paths / reach[:, None]).float()
        geodesic[geodesic > 4] = torch.inf
        result[number] = Pairs(
            feat[chosen], feat[index], offset / reach[:, None, None], geodesic, normals[rows[index]]
        )
    return result


def joined(parts: list[Pairs]) -> Pairs:
    return Pairs(*map(torch.cat, zip(*(vars(part).values() for part in parts))))

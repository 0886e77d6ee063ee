"""Ball query and kNN by comparing every pair."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..ranking import MASK, scramble, unscramble
from . import chunks, spans, squared_distances


def _blocks(
    coord: Tensor, offset: Tensor, query: Tensor, query_offset: Tensor
) -> Iterator[tuple[slice, int, Tensor]]:
    """Rows of queries, their cloud's first row, and their squared distances to that cloud."""
    for (start, end), queries in zip(spans(offset), spans(query_offset)):
        for rows in chunks(*queries, end - start):
            yield rows, start, squared_distances(query[rows], coord[start:end])


def _padded(values: Tensor, k: int, filler: float) -> Tensor:
    return torch.nn.functional.pad(values, (0, k - values.shape[1]), value=filler)


def ball_query(
    coord: Tensor, offset: Tensor, order: Tensor,
    query: Tensor, query_offset: Tensor, query_order: Tensor, k: int, radius: float, hashed: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    index, reach = order.new_empty((len(query), k)), coord.new_full((), radius)
    for rows, start, squared in _blocks(coord, offset, query, query_offset):
        rank = torch.arange(squared.shape[1], device=coord.device)
        rank = torch.where(squared < reach * reach, scramble(rank) if hashed else rank, MASK)
        rank = _padded(rank.topk(min(k, rank.shape[1]), largest=False).values, k, MASK)
        rank = torch.where(rank == MASK, rank[:, :1] % MASK, rank)
        index[rows] = start + (unscramble(rank) if hashed else rank)
    return index, (coord[index] - query[:, None]) / reach


def knn(
    coord: Tensor, offset: Tensor, order: Tensor,
    query: Tensor, query_offset: Tensor, query_order: Tensor, k: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    index, distance = order.new_empty((len(query), k)), coord.new_empty((len(query), k))
    for rows, start, squared in _blocks(coord, offset, query, query_offset):
        for j in range(k):  # `topk` does not say which of two equals it keeps; `min` does
            distance[rows, j], nearest = squared.min(1)
            index[rows, j] = start + nearest
            squared.scatter_(1, nearest[:, None], torch.inf)
    return torch.where(distance.isinf(), index[:, :1], index), distance

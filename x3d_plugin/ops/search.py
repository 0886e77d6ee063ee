"""Ball query and k nearest neighbours, within each cloud of a batch."""

from torch import Tensor

from .backend import operator
from .cloud import Cloud
from .neighbourhood import Neighbourhood

MAX_NEIGHBOURS = 256  # the pooling saves its argmax in one byte
MAX_EDGES = 2**31 - 1


@operator("search")
def _ball_query(
    coord: Tensor, offset: Tensor, order: Tensor,
    query: Tensor, query_offset: Tensor, query_order: Tensor, k: int, radius: float, hashed: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return order.new_empty((query.shape[0], k)), coord.new_empty((query.shape[0], k, 3))


@operator("search")
def _knn(
    coord: Tensor, offset: Tensor, order: Tensor,
    query: Tensor, query_offset: Tensor, query_order: Tensor, k: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return order.new_empty((query.shape[0], k)), coord.new_empty((query.shape[0], k))


def _arguments(support: Cloud, queries: Cloud, k: int) -> tuple[Tensor | int, ...]:
    kinds = [f"{len(c.sizes)} clouds of {c.coord.dtype} on {c.coord.device}" for c in (support, queries)]
    if kinds[0] != kinds[1]:
        raise ValueError(f"the queries are {kinds[1]}; expected {kinds[0]}, like the support")
    if not 1 <= k <= MAX_NEIGHBOURS:
        raise ValueError(f"k is {k}; expected 1 to {MAX_NEIGHBOURS}")
    if len(queries) * k > MAX_EDGES:
        raise ValueError(f"the search has {len(queries) * k:,} edges; the limit is {MAX_EDGES:,}")
    return support.coord, support.offset, support.order, queries.coord, queries.offset, queries.order, k


def ball_query(
    support: Cloud, centres: Cloud, radius: float, k: int,
    *, hashed: bool = True, origin: Tensor | None = None,
) -> Neighbourhood:  # fmt: skip
    """The first `k` points of `support` with `d² < radius²` from each centre.

    "First" is by a fixed hash of the index within the cloud, which is fair however the points are
    sorted; with `hashed=False` it is by index, as in OpenPoints. An empty ball gives the cloud's
    first point. `origin` names each centre's row of `support`, for context propagation.
    """
    if not 0 < radius < 1e18:
        raise ValueError(f"radius is {radius}; expected a finite positive number")
    arguments = _arguments(support, centres, k)
    index, delta = _ball_query(*arguments, radius, hashed)
    return Neighbourhood(support, centres, index, delta, origin)


def knn(support: Cloud, queries: Cloud, k: int) -> tuple[Tensor, Tensor]:
    """Rows int32 (M, k) and squared distances (M, k) of each query's nearest points.

    Exact and nearest first; ties go to the lowest row. A cloud of fewer than `k` points repeats
    the nearest, at an infinite distance.
    """
    arguments = _arguments(support, queries, k)
    return _knn(*arguments)


def nearest(
    support: Cloud, centres: Cloud, k: int, *, scale: float = 1, origin: Tensor | None = None
) -> Neighbourhood:
    """`knn` as a neighbourhood, its offsets multiplied by `scale`."""
    index, _ = knn(support, centres, k)
    points = support.coord.index_select(0, index.flatten()).unflatten(0, index.shape)
    return Neighbourhood(support, centres, index, points.sub_(centres.coord[:, None]).mul_(scale), origin)

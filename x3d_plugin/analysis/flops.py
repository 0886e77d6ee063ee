"""Operation counts that include our own operators. A multiply-add counts as two."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode


def _linear(x: Any, weight: Any, *_: Any, **__: Any) -> int:
    return 2 * x[0] * weight[0] * weight[1]


def _edge_pool(feat: Any, value: Any, gate: Any, pos: Any, index: Any, *rest: Any, **_: Any) -> int:
    """The maps of the offsets. Context re-evaluates a few edges, which the network counts once."""
    maps, context = sum(part is not None for part in (value, gate, pos)), rest[3] is not None
    return 0 if context else 2 * 3 * maps * index[0] * index[1] * feat[1]


def count_flops(job: Callable[[], Any]) -> int:
    """Of linear maps, convolutions and attention; as is usual, not of sampling or searches."""
    ours = {torch.ops.x3d.linear: _linear, torch.ops.x3d.edge_pool: _edge_pool}
    with FlopCounterMode(display=False, custom_mapping=ours) as counter:
        job()
    return counter.get_total_flops()

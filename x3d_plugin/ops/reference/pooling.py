"""Edge pooling with the edges' features written out, a chunk at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from . import chunks


class _Edges:
    """Flat positions in `index`: (R, 1) for an edge per row, (R, C) for one per row and channel."""

    def __init__(self, edge: Tensor, index: Tensor, delta: Tensor, width: int) -> None:
        self.point = index.flatten()[edge].long().expand(-1, width)
        self.centre = (edge // index.shape[1])[:, None].expand(-1, 4, width)
        offsets = torch.nn.functional.pad(delta.view(-1, 3)[edge], (0, 1), value=1)
        self.d = offsets.transpose(1, 2)  # (R, 4, 1 or C): x, y, z and 1

    def apply(self, maps: Tensor) -> Tensor:
        rows = maps.shape[1]
        if len(maps) > 1:
            maps = maps.gather(0, self.centre[:, :rows])
        return (maps * self.d[:, :rows]).sum(1)

    def add_grad(self, total: Tensor, grad: Tensor) -> None:
        terms = grad[:, None] * self.d[:, : total.shape[1]]
        if len(total) > 1:
            total.scatter_add_(0, self.centre[:, : total.shape[1]], terms)
        else:
            total += terms.sum(0)

    def value(self, feat: Tensor, value: Tensor | None) -> Tensor:
        e = feat.gather(0, self.point).to(self.d.dtype)
        return e if value is None else (e + self.apply(value)).relu()

    def features(self, feat: Tensor, value: Tensor | None, gate: Tensor | None, pos: Tensor | None) -> Tensor:
        e = self.value(feat, value)
        if gate is not None:
            e = e * self.apply(gate).relu()
        if pos is not None:
            e = e + (self.apply(pos).relu() if pos.shape[1] == 4 else self.apply(pos))
        return e


def _row_starts(index: Tensor, starts: Tensor | None) -> Tensor:
    if starts is None:
        return torch.arange(len(index) + 1, device=index.device) * index.shape[1]
    return starts.long()


def _listed(starts: Tensor, edges: Tensor | None, width: int) -> Iterator[tuple[Tensor, ...]]:
    """Chunks of the pooled edges: their output rows, places in those rows, and flat positions."""
    for span in chunks(0, int(starts[-1]), 4 * width):
        places = torch.arange(span.start, span.stop, device=starts.device)
        rows = torch.searchsorted(starts, places, right=True) - 1
        yield (rows, places - starts[rows], (places if edges is None else edges[span].long())[:, None])


def edge_pool(
    feat: Tensor, value: Tensor | None, gate: Tensor | None, pos: Tensor | None,
    index: Tensor, delta: Tensor, order: Tensor, starts: Tensor | None, edges: Tensor | None,
    mean: bool, keep_winner: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    starts, width, local = _row_starts(index, starts), feat.shape[1], edges is None
    out = delta.new_full((len(index), width), -torch.inf if local and not mean else 0)
    winner = index.new_full((len(index) * keep_winner, width), 0 if local else -1)
    for rows, places, edge in _listed(starts, edges, width):
        e = _Edges(edge, index, delta, width).features(feat, value, gate, pos)
        if mean:
            out.index_add_(0, rows, e)
            continue
        span = slice(int(rows[0]), int(rows[-1]) + 1)
        rows = (rows - span.start)[:, None].expand_as(e)
        best = out[span].scatter_reduce(0, rows, e, "amax")
        if keep_winner:
            places = torch.where(e == best.gather(0, rows), places[:, None].int(), 2**31 - 1)
            first = winner[span].scatter_reduce(0, rows, places, "amin", include_self=False)
            winner[span] = torch.where(best > out[span], first, winner[span])
        out[span] = best
    if mean:
        out /= starts.diff().clamp(min=1)[:, None]
    return out.to(feat.dtype), winner.to(torch.uint8) if local else winner


def _reached(
    grad: Tensor, winner: Tensor, starts: Tensor, edges: Tensor | None, mean: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """Chunks of the edges that get a gradient, with that gradient. A max has one per output."""
    if mean:
        share = grad / starts.diff().clamp(min=1)[:, None]
        for rows, _, edge in _listed(starts, edges, grad.shape[1]):
            yield edge, share[rows]
        return
    for span in chunks(0, len(grad), 4 * grad.shape[1]):
        won = winner[span].long()
        places = torch.where(won >= 0, starts[span, None] + won, 0)
        yield places if edges is None else edges[places].long(), grad[span] * (won >= 0)


def edge_pool_backward(
    grad: Tensor, winner: Tensor, points: int,
    feat: Tensor | None, value: Tensor | None, gate: Tensor | None, pos: Tensor | None,
    index: Tensor, delta: Tensor, order: Tensor, starts: Tensor | None, edges: Tensor | None,
    mean: bool,
) -> list[Tensor]:  # fmt: skip
    width, starts = grad.shape[1], _row_starts(index, starts)
    grad_feat = delta.new_zeros((points, width))
    maps = dict(value=value, gate=gate, pos=pos)
    totals = {name: torch.zeros_like(part) for name, part in maps.items() if part is not None}
    for edge, g in _reached(grad.to(delta.dtype), winner, starts, edges, mean):
        at = _Edges(edge, index, delta, width)
        if pos is not None:
            at.add_grad(totals["pos"], g * (at.apply(pos) > 0) if pos.shape[1] == 4 else g)
        if feat is not None:
            e = at.value(feat, value)
            if gate is not None:
                opening = at.apply(gate).relu()
                at.add_grad(totals["gate"], g * e * (opening > 0))
                g = g * opening
            if value is not None:
                g = g * (e > 0)
                at.add_grad(totals["value"], g)
        grad_feat.scatter_add_(0, at.point, g)
    return [grad_feat.to(grad.dtype), *totals.values()]

"""What a small MLP can read from two frozen features (the supplement's Eq. 16 and Table 2)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .loop import fit
from .pairs import Pairs

BINS, _BATCH = 8, 512
Measure = Callable[[Tensor, Tensor], Tensor]


def bins(offset: Tensor) -> Tensor:
    """Each axis's range of -1 to 1, in equal parts."""
    return ((offset + 1) * (BINS / 2)).long().clamp(0, BINS - 1)


def _bin_loss(out: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(out.unflatten(1, (BINS, 3)), target)


def _bin_accuracy(out: Tensor, target: Tensor) -> Tensor:
    return (out.unflatten(1, (BINS, 3)).argmax(1) == target).float().mean()


def normal_error(out: Tensor, target: Tensor) -> Tensor:
    """The mean squared error to the nearer of the normal's two signs."""
    return torch.minimum((out - target).square().mean(1), (out + target).square().mean(1)).mean()


def _examples(pairs: Pairs) -> tuple[Tensor, dict[str, Tensor]]:
    known = pairs.geodesic.isfinite()
    inputs = torch.cat([pairs.centre[:, None].expand_as(pairs.neighbour), pairs.neighbour], 2)[known]
    targets = bins(pairs.offset[known]), pairs.normal[known], pairs.geodesic[known][:, None]
    return inputs, dict(zip(_TASKS, targets))


_TASKS: dict[str, tuple[int, Measure, Measure]] = {
    "offset bin accuracy": (3 * BINS, _bin_loss, _bin_accuracy),
    "normal MSE": (3, normal_error, normal_error),
    "geodesic MSE": (1, F.mse_loss, F.mse_loss),
}


def _trained(inputs: Tensor, target: Tensor, name: str, steps: int) -> nn.Module:
    width, loss, _ = _TASKS[name]
    layers = nn.Linear(inputs.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
    model = nn.Sequential(nn.BatchNorm1d(inputs.shape[1]), *layers, nn.Linear(128, width))

    def loss_at(step: int) -> Tensor:
        rows = torch.randint(len(inputs), (_BATCH,))
        return loss(model(inputs[rows]), target[rows])

    fit(model, loss_at, steps, 3e-3, name)
    return model


def probe(seen: Pairs, unseen: Pairs, steps: int) -> dict[str, dict[str, float]]:
    """Each task's score on `unseen`: from the features, and from no input, which is chance."""
    (inputs, targets), (tests, truths) = _examples(seen), _examples(unseen)
    scores = {}
    for name, (_, _, score) in _TASKS.items():
        informed = _trained(inputs, targets[name], name, steps)(tests)
        blind = _trained(inputs[:, :1] * 0, targets[name], name, 2 + steps // 4)(tests[:, :1] * 0)
        scores[name] = dict(
            features=score(informed, truths[name]).item(), chance=score(blind, truths[name]).item()
        )
    return scores

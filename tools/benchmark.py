"""Time our models beside the X-3D authors' code, on the same weights and points, in one run.

python tools/benchmark.py --authors CHECKOUT [--rooms FOLDER] [--config s3dis/pointnext-l ...]
"""

import argparse
import contextlib
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from peers import openpoints
from peers.batches import crops
from torch import Tensor, nn

from x3d_plugin import from_openpoints
from x3d_plugin.analysis import timing
from x3d_plugin.ops import Cloud, backend, farthest_points

Batch = dict[str, Tensor]


@contextlib.contextmanager
def _geometry_clock() -> Iterator[list[float]]:
    """Collects the seconds that either side spends in sampling and neighbour search."""
    spent: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            start = timing.clock()
            result = function(*args)
            spent.append(timing.clock() - start)
            return result

        return call

    find = backend._kernel

    def ours(name: str, module: str, function: str) -> Any:
        kernel = find(name, module, function)
        return timed(kernel) if module in ("ordering", "sampling", "search") else kernel

    with mock.patch.object(backend, "_kernel", ours), openpoints.wrap_geometry(timed):
        yield spent


def _geometry_seconds(job: timing.Job) -> float:
    with _geometry_clock() as spent:
        totals = []
        for _ in range(3):
            job()
            totals.append(sum(spent))
            spent.clear()
    return min(totals)


def compare(
    models: dict[str, nn.Module], train: Batch, infer: Batch, rounds: int
) -> dict[str, dict[str, float]]:
    """For each measure, each model's figure."""

    def loss(model: nn.Module) -> Callable[[], Tensor]:
        def compute() -> Tensor:
            logits = model(dict(train))
            return nn.functional.cross_entropy(logits, train["segment"][: len(logits)])

        return compute

    steps = {name: timing.training_step(model, loss(model)) for name, model in models.items()}
    passes = {name: timing.inference(model, infer) for name, model in models.items()}
    figures = {}
    for label, jobs in (("training step", steps), ("inference", passes)):
        seconds = timing.median_seconds(jobs, rounds)
        figures[f"{label}, ms"] = {name: 1e3 * value for name, value in seconds.items()}
        figures[f"{label} without geometry, ms"] = {
            name: 1e3 * (seconds[name] - _geometry_seconds(job)) for name, job in jobs.items()
        }
    device = train["coord"].device
    figures["peak in a training step, MiB"] = {
        name: timing.peak_bytes(job, device) / 2**20 for name, job in steps.items()
    }
    figures["saved for backward, MiB"] = {
        name: timing.saved_bytes(loss(model)) / 2**20 for name, model in models.items()
    }
    return figures


def compare_sampling(batch: Batch, rounds: int) -> dict[str, dict[str, float]]:
    """One cloud to a quarter of its points, on one thread, beside fpsample's best tree height."""
    import fpsample

    coord, end = batch["coord"][: batch["offset"][0]], batch["offset"][:1]
    count = len(coord) // 4
    jobs: dict[str, timing.Job] = {"ours": lambda: farthest_points(Cloud(coord, end), [count])}
    for height in (5, 7, 9):
        if 2**height <= len(coord):
            jobs[f"h={height}"] = lambda h=height: fpsample.bucket_fps_kdline_sampling(  # type: ignore[misc]
                coord.numpy(), count, h=h, start_idx=0
            )
    seconds = timing.median_seconds(jobs, rounds)
    ours = seconds.pop("ours")
    return {"FPS of one cloud, ms": {"theirs": 1e3 * min(seconds.values()), "ours": 1e3 * ours}}


def report(title: str, figures: dict[str, dict[str, float]]) -> None:
    print(f"\n{title}")
    for measure, values in figures.items():
        columns = "".join(f"{name:>10} {value:<9.1f}" for name, value in values.items())
        print(f"  {measure:<38}{columns}{values['theirs'] / values['ours']:6.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--authors", type=Path, required=True, help="a checkout of sunshuofeng/X-3D"
    )
    parser.add_argument("--rooms", type=Path, help="*.npz or */coord.npy; generated if absent")
    parser.add_argument("--config", nargs="+", default=["s3dis/pointmetabase-l-x-3d"])
    parser.add_argument(
        "--train", type=int, nargs=2, default=[2, 24000], metavar=("CLOUDS", "POINTS")
    )
    parser.add_argument("--infer", type=int, nargs=2, metavar=("CLOUDS", "POINTS"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()

    print(f"{time.strftime('%Y-%m-%d')}, {timing.machine(torch.device('cpu'))}")
    results = {}
    for name in args.config:
        torch.manual_seed(0)
        config = openpoints.model_config(args.authors, name)
        theirs = openpoints.OpenPointsModel(args.authors, config)
        ours = from_openpoints(config, theirs.model.state_dict())
        train, infer = (
            crops(args.rooms, *size, ours.options.in_channels, ours.options.task != "semseg")
            for size in (args.train, args.infer or args.train)
        )
        results[name] = compare(dict(theirs=theirs, ours=ours), train, infer, args.rounds)
        report(name, results[name])
    results["fpsample"] = compare_sampling(train, args.rounds)
    report("fpsample's bucket method", results["fpsample"])
    if args.json:
        args.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()

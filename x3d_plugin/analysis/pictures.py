"""Pictures of labelled clouds, and charts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..io.atomic import replacing

_MOST_POINTS = 200_000
_AZIMUTH, _ELEVATION = np.radians([25, 50])


def draw_labels(
    path: Path, coord: np.ndarray, panels: Mapping[str, np.ndarray], names: Sequence[str]
) -> None:
    """One oblique view of the cloud for each titled array of labels, over a shared legend."""
    rows = np.random.default_rng(0).permutation(len(coord))[:_MOST_POINTS]
    x, y, z = (coord[rows] - np.median(coord[rows], axis=0)).T
    across, away = (x * np.cos(_AZIMUTH) - y * np.sin(_AZIMUTH), x * np.sin(_AZIMUTH) + y * np.cos(_AZIMUTH))
    up = z * np.cos(_ELEVATION) + away * np.sin(_ELEVATION)
    order = np.argsort(z * np.sin(_ELEVATION) - away * np.cos(_ELEVATION))
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
    colours = palette(np.arange(len(names)) % palette.N)

    figure = Figure(figsize=(6 * len(panels), 5.5), layout="constrained")
    for axes, (title, labels) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items()):
        size = min(12, 120_000 / max(len(rows), 1))
        axes.scatter(across[order], up[order], size, colours[labels[rows][order]], linewidths=0)
        axes.set_title(title, parse_math=False)
        axes.set_aspect("equal")
        axes.set_axis_off()
    shown = np.unique(np.concatenate(list(panels.values())))
    patches = [Patch(color=colours[label]) for label in shown]
    legend = figure.legend(patches, [names[i] for i in shown], loc="outside lower center", ncols=7)
    for text in legend.get_texts():
        text.set_parse_math(False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)


def draw_charts(path: Path, charts: Mapping[str, Mapping[str, Mapping[Any, float]]]) -> None:
    """{title: {series: {x: y}}}, side by side: lines over numbers, bars over names."""
    figure = Figure(figsize=(4.6 * len(charts), 3.6), layout="constrained")
    for axes, (title, series) in zip(figure.subplots(1, len(charts), squeeze=False)[0], charts.items()):
        for name, values in series.items():
            xs, ys = list(values), list(values.values())
            if isinstance(xs[0], str):
                axes.bar(xs, ys, label=name)
            else:
                axes.plot(xs, ys, marker="o", label=name)
                axes.set_xticks(xs)
        axes.set_title(title, fontsize=10)
        axes.legend(frameon=False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)

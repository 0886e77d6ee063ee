"""Seeded inputs."""

import numpy as np
import torch

from x3d_plugin.ops import Cloud

SHAPES = ["cube", "lattice", "line", "equal", "stray", "clump"]
TINY = dict(
    type="X3D-PointMetaBase",
    in_channels=4,
    num_classes=5,
    blocks=(2, 2),
    strides=(4, 4),
    width=16,
    radius=0.25,
    neighbours=8,
    dropout=0,
)


def points(shape, count, seed=0):
    rng = np.random.default_rng(seed)
    coord = rng.random((count, 3))
    if shape == "lattice":  # exact ties everywhere, and repeated points
        coord = rng.integers(0, 7, (count, 3)) * [0.125, 0.125, 0]
    elif shape == "line":
        coord = np.sort(coord[:, :1], 0) * [1, 0.5, 0.25]
    elif shape == "equal":
        coord[:] = 0.3
    elif shape == "stray":
        coord[count // 2] = 1e9
    elif shape == "clump":
        coord[count // 10 :] = 0.5 + coord[count // 10 :] * 1e-4
    return torch.from_numpy(coord)


def batch(sizes, shape="cube", channels=4, dtype=torch.float32, device="cpu", seed=0):
    coord = torch.cat([points(shape, size, seed + i) for i, size in enumerate(sizes)])
    feat = torch.from_numpy(np.random.default_rng(seed).normal(size=(len(coord), channels)))
    return dict(
        coord=coord.to(device, dtype),
        feat=feat.to(device, dtype),
        offset=torch.tensor(sizes, device=device).cumsum(0),
        cls_token=torch.arange(len(sizes), device=device),
    )


def cloud(sizes, shape="cube", **options):
    data = batch(sizes, shape, **options)
    return Cloud(data["coord"], data["offset"])


def split(cloud):
    """Each cloud's first row and its points, in NumPy."""
    return zip(cloud.starts.tolist(), (part.cpu().numpy() for part in cloud.coord.split(cloud.sizes)))


def squared(points, point):
    x, y, z = (points - point).T
    return x * x + y * y + z * z

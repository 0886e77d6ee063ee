"""The explicit structures, against values worked out independently."""

import numpy as np
import pytest
import torch

from x3d_plugin.layers import PCA, STRUCTURES, PointHop


def test_pointhop_is_the_octant_centroids():
    delta = torch.randn(6, 9, 3, dtype=torch.float64)
    expected = torch.zeros(6, 8, 3, dtype=torch.float64)
    for i, row in enumerate(delta):
        octants = [4 * int(x > 0) + 2 * int(y > 0) + int(z > 0) for x, y, z in row]
        for octant in set(octants):
            expected[i, octant] = row[torch.tensor(octants) == octant].mean(0)
    torch.testing.assert_close(PointHop()(delta), expected.flatten(1))


def test_pca_matches_an_eigendecomposition():
    delta = torch.randn(200, 12, 3, dtype=torch.float64) * torch.rand(200, 1, 3) + torch.randn(200, 1, 3)
    for row, found in zip(delta.numpy(), PCA()(delta).numpy()):
        (low, middle, high), vectors = np.linalg.eigh(np.cov(row.T, bias=True))
        normal, _, axis = (v * np.sign(v[np.abs(v).argmax()]) for v in vectors.T)
        linear, planar = (high - middle) / high, (middle - low) / high
        expected = [linear, planar, low / high, *axis * linear, *normal * planar]
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_pca_of_a_disc_is_planar_with_its_normal():
    angles = torch.arange(12) * (torch.pi / 6)
    disc = angles.cos()[:, None] * torch.tensor([1.0, 0, 0]) + angles.sin()[:, None] * torch.tensor(
        [0, 0.8, -0.6]
    )
    assert PCA()(disc[None])[0].tolist() == pytest.approx([0, 1, 0, 0, 0, 0, 0, 0.6, 0.8], abs=1e-5)


@pytest.mark.parametrize("name", ["pointhop", "pca"])
def test_neighbour_order_does_not_matter(name):
    structure, delta = STRUCTURES[name](16), torch.randn(20, 16, 3)
    torch.testing.assert_close(structure(delta), structure(delta[:, torch.randperm(16)]))


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("k", [1, 8])
def test_degenerate_neighbourhoods_are_finite(name, k):
    spans = torch.tensor([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [1e-20, 1e-20, 1e-20]])
    structure = STRUCTURES[name](k)
    descriptor = structure(torch.randn(4, k, 3) * spans[:, None])
    assert descriptor.shape == (4, structure.channels)
    assert descriptor.isfinite().all()

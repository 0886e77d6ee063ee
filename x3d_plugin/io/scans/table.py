"""Bare tables of numbers: NumPy arrays, KITTI frames, and text files without a header."""

from pathlib import Path

import numpy as np

from .scan import Scan, check_count, from_columns, from_records


def _is_colour(values: np.ndarray) -> bool:
    whole = (values == values.round()).all() and values.max(initial=0) <= 65535
    return bool(values.min(initial=0) >= 0 and (whole or values.max(initial=0) <= 1))


def _is_normal(values: np.ndarray) -> bool:
    return len(values) > 0 and bool(np.mean(abs(np.linalg.norm(values, axis=1) - 1) < 0.02) > 0.9)


def name_columns(table: np.ndarray, intensity_first: bool = False) -> list[str]:
    """x, y, z; then normals and colours where only one reading fits. The rest stay `column4`..."""
    names = ["x", "y", "z", *(f"column{i + 1}" for i in range(3, table.shape[1]))]
    if len(names) == 4 or (intensity_first and len(names) == 7):
        names[3] = "intensity"
    sample = table[:: 1 + len(table) // 10_000]
    sample = sample[np.isfinite(sample).all(1)]
    for fits, triple in ((_is_normal, ["nx", "ny", "nz"]), (_is_colour, ["red", "green", "blue"])):
        free = [i for i in range(3, len(names) - 2) if all(n.startswith("column") for n in names[i : i + 3])]
        starts = [i for i in free if fits(sample[:, i : i + 3])]
        if len(starts) == 1:
            names[starts[0] : starts[0] + 3] = triple
    return names


def from_table(path: Path, table: np.ndarray) -> Scan:
    if table.ndim != 2 or table.shape[1] < 3 or table.dtype.kind not in "iuf":
        raise ValueError(f"it holds {table.dtype} {table.shape}; expected numbers (N, 3 or more)")
    check_count(len(table))
    names = name_columns(table, intensity_first=path.suffix.lower() == ".pts")
    return from_columns(path, dict(zip(names, table.T)))


def read_npy(path: Path) -> Scan:
    table = np.load(path, mmap_mode="r", allow_pickle=False)
    return from_records(path, table.ravel()) if table.dtype.names else from_table(path, table)


def read_kitti(path: Path) -> Scan:
    size = path.stat().st_size
    if size % 16:
        raise ValueError(f"its {size:,} bytes are not whole KITTI points of 16 bytes; is it cut short?")
    check_count(size // 16)
    return from_table(path, np.fromfile(path, "<f4").reshape(-1, 4))


def write_npy(path: Path, scan: Scan, name: str, labels: np.ndarray) -> None:
    with path.open("wb") as file:
        np.save(file, labels)

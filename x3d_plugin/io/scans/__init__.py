"""Scan files, by their suffix. A format's library is imported when such a file is met."""

import importlib
from pathlib import Path
from typing import Any

import numpy as np

from ..atomic import replacing
from .scan import Scan

__all__ = ["READERS", "WRITERS", "Scan", "read_scan", "write_labels"]

READERS = {
    ".ply": ("ply", "read_ply"),
    ".pcd": ("pcd", "read_pcd"),
    **dict.fromkeys((".las", ".laz"), ("las", "read_las")),
    **dict.fromkeys((".xyz", ".txt", ".pts", ".csv", ".tsv", ".asc"), ("text", "read_text")),
    ".npy": ("table", "read_npy"),
    ".bin": ("table", "read_kitti"),
}
WRITERS = {
    ".ply": ("ply", "write_ply"),
    **dict.fromkeys((".las", ".laz"), ("las", "write_las")),
    ".npy": ("table", "write_npy"),
}


def handler(path: Path, known: dict[str, tuple[str, str]]) -> Any:
    if path.suffix.lower() not in known:
        raise ValueError(f"{path} is of an unknown format; expected one of {' '.join(known)}")
    module, function = known[path.suffix.lower()]
    try:
        return getattr(importlib.import_module(f".{module}", __name__), function)
    except ModuleNotFoundError as error:
        raise ImportError(f"{path} needs {error.name}, which the plugin's [scans] extra installs") from error


def read_scan(path: Path | str) -> Scan:
    path = Path(path)
    read = handler(path, READERS)
    if not path.is_file():
        raise FileNotFoundError(f"there is no scan at {path}")
    try:
        scan = read(path)
    except Exception as error:  # each library has its own ways to fail on a damaged file
        cause = " ".join(str(error).split())[:240] or type(error).__name__
        doubt = "" if cause.startswith(("it", "line", "no ")) else "it is truncated or damaged: "
        raise ValueError(f"cannot read {path}: {doubt}{cause}") from error
    if not np.isfinite(scan.coord).all(1).any():
        raise ValueError(f"{path} holds no point with finite coordinates")
    return scan


def write_labels(path: Path, scan: Scan, labels: np.ndarray, field: str = "x3d_label") -> None:
    """The scan with its labels in `field`; for .npy, the labels alone."""
    write = handler(path, WRITERS)
    if path.exists() and path.samefile(scan.path):
        raise FileExistsError(f"{path} is the input, which is never overwritten")
    with replacing(path) as partial:
        write(partial, scan, field, labels)

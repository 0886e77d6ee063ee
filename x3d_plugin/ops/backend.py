"""Registers operators with `torch.library` and sends each call to a backend."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

WIDE_REGISTERS = torch.backends.cpu.get_cpu_capability() == "AVX512"
_PACKAGES = {"reference": "reference", "numba": "cpu"}


def backend_for(device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """The backend that serves tensors of this kind: the one in `X3D_BACKEND`, if that is set."""
    forced = os.environ.get("X3D_BACKEND")
    if not forced:
        return "numba" if device.type == "cpu" else "reference"
    if forced not in _PACKAGES:
        raise ValueError(f"X3D_BACKEND is {forced!r}; expected one of {', '.join(_PACKAGES)}")
    if forced == "numba" and device.type != "cpu":
        raise ValueError(f"X3D_BACKEND=numba needs CPU tensors; got tensors on {device}")
    return forced


@contextlib.contextmanager
def using(backend: str) -> Iterator[None]:
    """Force a backend in this process for the length of a `with` block."""
    earlier = os.environ.get("X3D_BACKEND", "")
    os.environ["X3D_BACKEND"] = backend
    try:
        yield
    finally:
        os.environ["X3D_BACKEND"] = earlier


@functools.cache
def _kernel(backend: str, module: str, name: str) -> Any:
    return getattr(importlib.import_module(f".{_PACKAGES[backend]}.{module}", __package__), name)


def operator(module: str) -> Callable[[Callable[..., Any]], Any]:
    """Define `torch.ops.x3d.<name>` from a function that gives its signature and result shapes.

    Each backend implements it under the same name, in its own `module`.
    """

    def define(shapes: Callable[..., Any]) -> Any:
        name = shapes.__name__.lstrip("_")

        def call(first: torch.Tensor, *args: Any) -> Any:
            return _kernel(backend_for(first.device, first.dtype), module, name)(first, *args)

        torch.library.define(f"x3d::{name}", torch.library.infer_schema(shapes, mutates_args=()))
        torch.library.impl(f"x3d::{name}", "default", call)
        torch.library.register_fake(f"x3d::{name}", shapes)
        return getattr(torch.ops.x3d, name).default

    return define

"""Registers operators with `torch.library` and sends each call to a backend."""

import contextlib
import functools
import importlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

WIDE_REGISTERS = torch.backends.cpu.get_cpu_capability() == "AVX512"
_PACKAGES = {"reference": "reference", "numba": "cpu", "triton": "gpu"}


def uncompiled(function: Callable[..., Any]) -> Any:
    """`torch.compiler.disable`, without the second that importing the compiler takes."""
    hidden = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return hidden(*args) if "torch._dynamo" in sys.modules else function(*args)

    return call


@functools.cache
def _triton_serves(device: torch.device) -> bool:
    try:
        importlib.import_module(".gpu.launch", __package__).try_out(device)
    except Exception as error:  # no Triton, too old a card, no C compiler for its launcher, ...
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        logging.getLogger("x3d_plugin").warning(
            "x3d: Triton cannot serve %s (%s), so the slower PyTorch operators run", device, cause
        )
        return False
    return True


def backend_for(device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """The backend that serves tensors of this kind: the one in `X3D_BACKEND`, if that is set."""
    forced, kind = os.environ.get("X3D_BACKEND"), device.type
    if not forced:
        if kind == "cuda" and dtype != torch.float64 and _triton_serves(device):
            return "triton"
        return "numba" if kind == "cpu" else "reference"
    if forced not in _PACKAGES:
        raise ValueError(f"X3D_BACKEND is {forced!r}; expected one of {', '.join(_PACKAGES)}")
    if forced == "numba" and kind != "cpu":
        raise ValueError(f"X3D_BACKEND=numba needs CPU tensors; got tensors on {device}")
    if forced == "triton" and dtype == torch.float64:
        raise ValueError("X3D_BACKEND=triton takes float32 and half precision; got float64")
    if forced == "triton" and kind != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise ValueError(
            f"X3D_BACKEND=triton needs CUDA tensors or TRITON_INTERPRET=1; got tensors on {device}"
        )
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

        @uncompiled
        def call(first: torch.Tensor, *args: Any) -> Any:
            wide = any(getattr(arg, "dtype", None) is torch.float64 for arg in args)
            backend = backend_for(first.device, torch.float64 if wide else first.dtype)
            return _kernel(backend, module, name)(first, *args)

        torch.library.define(f"x3d::{name}", torch.library.infer_schema(shapes, mutates_args=()))
        torch.library.impl(f"x3d::{name}", "default", call)
        torch.library.register_fake(f"x3d::{name}", shapes)
        return getattr(torch.ops.x3d, name).default

    return define

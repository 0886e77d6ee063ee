"""How the CPU kernels are compiled and spread over threads."""

import logging
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import torch
from numba.core import event
from numba.extending import register_jitable

from .simd import where

Array: TypeAlias = Any
Vec: TypeAlias = Any

# Leaf code takes arrays without counting references to them, so it cannot allocate.
_LEAF: dict[str, Any] = dict(error_model="numpy", _nrt=False)
inline: Callable[[Any], Any] = register_jitable(forceinline=True, **_LEAF)
routine: Callable[[Any], Any] = register_jitable(**_LEAF)
worker: Callable[[Any], Any] = numba.njit(cache=True, nogil=True, **_LEAF)
fan_out: Callable[[Any], Any] = numba.njit(cache=True, nogil=True, parallel=True)

_MOST_THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]
_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


class _Announcer(event.Listener):
    """Says once why the first run pauses. Loading a kernel from the disk cache raises no event."""

    announced = False

    def on_start(self, started: Any) -> None:
        if not self.announced and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.announced = True
            logging.getLogger("x3d_plugin").warning(
                "x3d: compiling CPU kernels; later runs load them from disk"
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def threads(jobs: int) -> int:
    """How many threads to give `jobs` independent pieces of work. OpenMP cannot survive a fork."""
    if _forked or torch.utils.data.get_worker_info() is not None:
        return 1
    return max(1, min(jobs, torch.get_num_threads(), _MOST_THREADS))


def run(kernel: Any, parts: int, *args: Any) -> None:
    """Call a `fan_out` function on `parts` threads, with tensors passed as arrays."""
    arrays = [arg.numpy(force=True) if isinstance(arg, torch.Tensor) else arg for arg in args]
    if parts == 1:
        kernel.py_func(1, *arrays)
        return
    wanted = torch.get_num_threads()
    numba.set_num_threads(min(wanted, _MOST_THREADS))
    kernel(parts, *arrays)
    if torch.get_num_threads() != wanted:  # starting Numba's pool resizes the one torch shares
        torch.set_num_threads(wanted)


@inline
def share(part: int, parts: int, count: int) -> tuple[int, int]:
    """The range of `count` items that falls to one part."""
    return part * count // parts, (part + 1) * count // parts


@inline
def maximum(a: Vec, b: Vec) -> Vec:
    """The larger of each pair of lanes; a NaN in `a` stays."""
    return where(b > a, b, a)


@inline
def minimum(a: Vec, b: Vec) -> Vec:
    return where(b < a, b, a)

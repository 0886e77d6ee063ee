"""Buffers for the CPU kernels."""

import ctypes
import mmap
import os
import platform
import sys
from typing import Any

import torch
from torch import Tensor

from .simd import LANES

_HUGE_PAGE = 2 << 20
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None

# By default glibc hands freed memory back to the system, and the next pass faults it all in again.
# These are M_TRIM_THRESHOLD, and M_MMAP_THRESHOLD at the value that glibc itself works up to.
if _libc is not None and platform.libc_ver()[0] == "glibc":
    for _name, _number, _size in (("TRIM", -1, 1 << 30), ("MMAP", -3, 32 << 20)):
        if f"MALLOC_{_name}_THRESHOLD_" not in os.environ:
            _libc.mallopt(_number, _size)


def empty(like: Tensor, *shape: int) -> Tensor:
    """`like.new_empty(shape)`, asking for huge pages as NumPy does.

    Faulting in a fresh buffer by small pages can take many times longer than filling it.
    """
    out = like.new_empty(shape)
    if _libc is not None and out.nbytes >= _HUGE_PAGE:
        skew = out.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(out.data_ptr() - skew), ctypes.c_size_t(out.nbytes + skew)
        _libc.madvise(start, length, mmap.MADV_HUGEPAGE)
    return out


def whole_vectors(tensor: Tensor | None, dtype: torch.dtype) -> Any:
    """`tensor` contiguous in `dtype`, its last axis padded with zeros to whole vectors."""
    if tensor is None:
        return None
    spare = -tensor.shape[-1] % LANES
    tensor = tensor.to(dtype)
    return (torch.nn.functional.pad(tensor, (0, spare)) if spare else tensor).contiguous()


def trimmed(result: Tensor, like: Tensor) -> Tensor:
    """Undo `whole_vectors(like, ...)` on a result."""
    if result.shape[-1] != like.shape[-1]:
        result = result[..., : like.shape[-1]].contiguous()
    return result.to(like.dtype)

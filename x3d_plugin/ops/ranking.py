"""The fixed hash by which ball queries rank candidates: a bijection on 31-bit integers.

Plain integer operators only, so that the same functions serve int64 tensors and Numba scalars.
"""

from typing import Any

MASK = 0x7FFFFFFF
FIRST, SECOND = 0x2C1B3C6D, 0x297A2D39
FIRST_INVERSE, SECOND_INVERSE = pow(FIRST, -1, MASK + 1), pow(SECOND, -1, MASK + 1)


def scramble(index: Any) -> Any:
    mixed = index * FIRST & MASK
    return (mixed ^ mixed >> 16) * SECOND & MASK


def unscramble(rank: Any) -> Any:
    mixed = rank * SECOND_INVERSE & MASK
    return (mixed ^ mixed >> 16) * FIRST_INVERSE & MASK


# MASK marks an empty slot in the kernels, so no point of a cloud may hash to it.
MAX_POINTS = 100_000_000
assert unscramble(MASK) >= MAX_POINTS

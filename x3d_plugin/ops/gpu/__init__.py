"""Triton kernels. Each module mirrors its twin in `reference`.

Point counts are never compile-time constants and nothing is autotuned, so a new batch compiles
nothing. Nothing here reads back from the device. Loops over run-time bounds are `while` loops,
which every version of Triton's interpreter can run.
"""

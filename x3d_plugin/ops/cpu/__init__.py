"""Threaded, explicitly vectorised Numba kernels. Each module mirrors its twin in `reference`."""

"""The only Numba code. Import these modules on first use: Numba is slow to load.

Kernels are scalar loops over C-ordered float64 arrays, so that each compiles once and quickly.
"""

"""How kernels are compiled."""

from numba import njit

_SHARED = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}

entry = njit(cache=True, no_cfunc_wrapper=True, **_SHARED)
"""For a kernel that Python calls. Its cache holds everything that it calls in turn."""
inner = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_SHARED)
"""For one that only other kernels call. Without wrappers it compiles much faster."""
inlined = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_SHARED)
"""For an inner one that runs for every cell, where a call would cost as much as its work."""

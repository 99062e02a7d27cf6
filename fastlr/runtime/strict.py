"""Kernels whose arithmetic is done exactly as written, for error-free transformations."""

from typing import Any, cast

import numba
from numba.extending import intrinsic, register_jitable

from fastlr.runtime.cache import KernelCache
from fastlr.runtime.jit import _INLINED, _OPTIONS, Function


def strict_kernel(function: Function) -> Function:
    compiled = numba.njit(nogil=True, **_OPTIONS | {"fastmath": False})(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def strict_inline(function: Function) -> Function:
    return cast(Function, register_jitable(**_INLINED | {"fastmath": False})(function))


@intrinsic
def fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, rounded once."""
    real = numba.float64
    return real(real, real, real), lambda context, builder, signature, args: builder.fma(*args)

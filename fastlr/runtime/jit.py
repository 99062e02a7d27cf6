"""Numba's decorators, with the options that every kernel shares."""

import functools
import os
from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, lower_builtin, overload, register_jitable, type_callable

from fastlr.runtime.cache import KernelCache
from fastlr.runtime.types import Array

# Python hears Ctrl-C only between kernels, so a slow pass is cut into chunks of this many entries.
CHUNK_ENTRIES = 20_000_000
STACK_ROWS = 8

_OPTIONS = {
    "error_model": "numpy",  # With no check for zero, division vectorises.
    "fastmath": {"reassoc", "contract"},  # Sums vectorise, and NaN and infinity still work.
    "_nrt": False,  # Python allocates, so kernels need no reference counts.
    "no_cfunc_wrapper": True,
}
_INLINED = {**_OPTIONS, "forceinline": True}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for this lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop that Python calls. It releases the GIL and must not allocate."""
    return _compile(function, _OPTIONS)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function`. From Python it stays a plain function."""
    return cast(Function, register_jitable(**_INLINED)(function))


def strict_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Do as `kernel`, with the arithmetic exactly as written, for error-free transformations."""
    return _compile(function, _OPTIONS | {"fastmath": False})


def strict_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Do as `inline`, with the arithmetic exactly as written."""
    return cast(Function, register_jitable(**_INLINED | {"fastmath": False})(function))


def _compile[Function: Callable[..., Any]](function: Function, options: dict[str, Any]) -> Function:
    compiled = numba.njit(nogil=True, **options)(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def generic[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function(owner, ...)` as the method of that name on a NamedTuple."""

    @functools.wraps(function)
    def select(owner: Any, *args: Any) -> Any:
        return getattr(owner.instance_class, function.__name__)

    overload(function, jit_options=_INLINED, strict=False)(select)
    return function


def add_four(target: Array, at: Any, factor: float, source: Array, start: Any) -> None:
    """Add `factor` times four floats to four others, at flat positions, as one vector.

    LLVM's own vector loops only pay from about 32 values, which is more classes than most have.
    """
    target.flat[at : at + 4] += factor * source.flat[start : start + 4]


@intrinsic
def _add_four(_: Any, target: Any, at: Any, factor: Any, source: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wide = ir.VectorType(ir.DoubleType(), 4)
        old_address, old = _load_four(context, builder, signature, args, 0)
        _, values = _load_four(context, builder, signature, args, 3)
        factors = wide(None)
        for lane in range(4):
            factors = builder.insert_element(factors, args[2], cgutils.int32_t(lane))
        product = builder.fmul(factors, builder.fpext(values, wide), flags=["contract"])
        total = builder.fadd(builder.fpext(old, wide), product, flags=["contract"])
        builder.store(builder.fptrunc(total, old.type), old_address, align=4)

    return numba.void(target, numba.intp, numba.float64, source, numba.intp), generate


@overload(add_four, jit_options=_INLINED, strict=False)
def _compile_add_four(target: Any, at: Any, factor: Any, source: Any, start: Any) -> Any:
    def checked(target: Any, at: Any, factor: Any, source: Any, start: Any) -> None:
        if min(at, start) < 0 or at + 4 > target.size or start + 4 > source.size:
            raise IndexError("index is out of bounds")
        _add_four(target, at, factor, source, start)

    def plain(target: Any, at: Any, factor: Any, source: Any, start: Any) -> None:
        for lane in range(4):
            target.flat[at + lane] += factor * source.flat[start + lane]

    if not target.layout == source.layout == "C":  # Flat positions are then not addresses.
        return plain
    if numba.config.BOUNDSCHECK:  # Numba's own checks do not see raw pointers.
        return checked
    return lambda target, at, factor, source, start: _add_four(target, at, factor, source, start)


def _address(context: Any, builder: Any, signature: Any, args: Any, k: int) -> Any:
    """Return the address of the element of argument k at the flat position in argument k + 1."""
    data = context.make_array(signature.args[k])(context, builder, args[k]).data
    return builder.gep(data, [args[k + 1]])


def _load_four(context: Any, builder: Any, signature: Any, args: Any, k: int) -> tuple[Any, Any]:
    """Return the address of four elements from where `_address` points, and their values."""
    vector = ir.VectorType(context.get_data_type(signature.args[k].dtype), 4)
    first = _address(context, builder, signature, args, k)
    address = builder.bitcast(first, ir.PointerType(vector))
    return address, builder.load(address, align=4)


def prefetch(array: Array, position: Any) -> None:
    """Start to load the cache line at a flat `position`, which may be out of bounds."""


@intrinsic
def _prefetch(_: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args, 0), cgutils.voidptr_t)
        read, keep, as_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        shape = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        call = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(call, [address, read, keep, as_data])

    return numba.void(array, numba.intp), generate


@overload(prefetch, jit_options=_INLINED, strict=False)
def _compile_prefetch(array: Any, position: Any) -> Any:
    return lambda array, position: _prefetch(array, position)


def in_register(scratch: Array, n: int) -> Array:
    """Return up to `STACK_ROWS` rows of n floats to use in place of `scratch`.

    If n is 1 they are the kernel's own, and their content is undefined. Nothing can alias them, so
    loops over them vectorise, and a single one never has to touch memory.
    """
    return scratch


@type_callable(in_register)
def _type_in_register(_: Any) -> Any:
    return lambda scratch, n: scratch


@lower_builtin(in_register, numba.types.Array, numba.types.Integer)
def _lower_in_register(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    own = context.make_array(signature.args[0])(context, builder)
    data = cgutils.alloca_once(builder, ir.DoubleType(), STACK_ROWS)
    rows, one, size = (context.get_constant(numba.intp, value) for value in (STACK_ROWS, 1, 8))
    context.populate_array(
        own, data=data, shape=[rows, one], strides=[size, size], itemsize=size, meminfo=None
    )
    single = builder.icmp_signed("==", args[1], args[1].type(1))
    return builder.select(single, own._getvalue(), args[0])


def count_bits(word: Any) -> Any:
    """Return how many bits of a uint64 are set."""
    return word.bit_count()


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@overload(count_bits, jit_options=_INLINED, strict=False)
def _compile_count_bits(word: Any) -> Any:
    return lambda word: _count_bits(word)


@intrinsic
def fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, rounded once."""
    real = numba.float64
    return real(real, real, real), lambda context, builder, signature, args: builder.fma(*args)

"""Vectors of eight or sixteen floats that stay in registers, for use inside kernels.

LLVM's own vector loops only pay from about 32 values, and keep no sum in a register from one row
of a table to the next.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from fastlr.runtime.types import Array

LANES, WIDE = 8, 16
CACHE_LINE = 8  # float64 values


def aligned(count: int, fields: int, dtype: type) -> Array:
    """Return a zero table that starts a cache line."""
    size, line = count * fields * np.dtype(dtype).itemsize, 8 * CACHE_LINE
    buffer = np.zeros(size + line, np.uint8)
    start = -buffer.ctypes.data % line
    return buffer[start : start + size].view(dtype).reshape(count, fields)


class _Vector(numba.types.Type):
    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"{dtype}x{count}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def _pointer(context: Any, builder: Any, kind: Any, vector: _Vector, args: Any) -> Any:
    array, position = context.make_array(kind)(context, builder, args[0]), args[1]
    if numba.config.BOUNDSCHECK:  # Numba's own checks do not see raw pointers.
        for lane in 0, vector.count - 1:
            last = builder.add(position, position.type(lane))
            cgutils.do_boundscheck(context, builder, last, array.nitems)
    pointer = context.get_value_type(vector).as_pointer()
    return builder.bitcast(builder.gep(array.data, [position]), pointer)


def _converted(context: Any, builder: Any, value: Any, old: Any, new: _Vector) -> Any:
    """Convert a number or a vector of the type `old`."""
    kind = context.get_value_type(new)
    if isinstance(old, _Vector):
        convert = builder.fpext if old.dtype.bitwidth < new.dtype.bitwidth else builder.fptrunc
        return value if old == new else convert(value, kind)
    number = context.cast(builder, value, old, new.dtype)
    first = builder.insert_element(kind(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, new.count)(None))


def _load(array: Any, count: int) -> Any:
    vector = _Vector(array.dtype, count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, vector, args), align=4)

    return vector(array, numba.intp), generate


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """Return the floats of a C-ordered array from a flat position on."""
    return _load(array, LANES)


@intrinsic
def load_wide(_: Any, array: Any, position: Any) -> Any:
    return _load(array, WIDE)


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    stored = _Vector(array.dtype, vector.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _converted(context, builder, args[2], vector, stored)
        builder.store(value, _pointer(context, builder, array, stored, args), align=4)

    return numba.void(array, numba.intp, vector), generate


@intrinsic
def like(_: Any, array: Any, value: Any) -> Any:
    """Return a number or a vector as a vector of this array's type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _converted(context, builder, args[1], value, _Vector(array.dtype))

    return _Vector(array.dtype)(array, value), generate


@intrinsic
def multiply_add(_: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """Return `factor * vector + addend`, in the type of `vector`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, last = (
            _converted(context, builder, args[k], signature.args[k], vector) for k in (0, 2)
        )
        product = builder.fmul(first, args[1], flags=["contract"])
        return builder.fadd(product, last, flags=["contract"])

    return vector(factor, vector, addend), generate

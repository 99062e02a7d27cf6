"""Vectors of eight floats that stay in a register, for use inside kernels.

LLVM's own vector loops only pay from about 32 values, and keep no sum in a register from one row
of a table to the next.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8


class _Vector(numba.types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"{dtype}x{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, position: Any) -> Any:
    array = context.make_array(kind)(context, builder, array)
    if numba.config.BOUNDSCHECK:  # Numba's own checks do not see raw pointers.
        for lane in 0, LANES - 1:
            last = builder.add(position, position.type(lane))
            cgutils.do_boundscheck(context, builder, last, array.nitems)
    vector = context.get_value_type(_Vector(kind.dtype))
    return builder.bitcast(builder.gep(array.data, [position]), vector.as_pointer())


def _converted(context: Any, builder: Any, value: Any, old: Any, new: Any) -> Any:
    """Convert a number or a vector of the type `old` to a vector of the dtype `new`."""
    kind = context.get_value_type(_Vector(new))
    if isinstance(old, _Vector):
        convert = builder.fpext if old.dtype.bitwidth < new.bitwidth else builder.fptrunc
        return value if old.dtype == new else convert(value, kind)
    number = context.cast(builder, value, old, new)
    first = builder.insert_element(kind(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """Return the floats of a C-ordered array from a flat position on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, *args), align=4)

    return _Vector(array.dtype)(array, numba.intp), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _converted(context, builder, args[2], vector, array.dtype)
        builder.store(value, _pointer(context, builder, array, *args[:2]), align=4)

    return numba.void(array, numba.intp, vector), generate


@intrinsic
def like(_: Any, array: Any, value: Any) -> Any:
    """Return a number or a vector as a vector of this array's type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _converted(context, builder, args[1], value, array.dtype)

    return _Vector(array.dtype)(array, value), generate


@intrinsic
def multiply_add(_: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """Return `factor * vector + addend`, in the type of `vector`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, last = (
            _converted(context, builder, args[k], signature.args[k], vector.dtype) for k in (0, 2)
        )
        product = builder.fmul(first, args[1], flags=["contract"])
        return builder.fadd(product, last, flags=["contract"])

    return vector(factor, vector, addend), generate

"""numba support for the kernels: compilation options and explicit SIMD vectors.

numba's cache detects changes only to a kernel's own source file, so no kernel calls a kernel in
another file. The intrinsics below and `layout.locate_fields` are inlined regardless: delete
`__pycache__/*.nb[ic]` after editing them. Callers allocate all arrays, because allocation inside
a kernel is slow to compile.

The intrinsics operate on short float32 vectors, in loops that numba would not vectorize by itself.
An `offset` is a flat index into a C-contiguous array of any shape, and is not bounds-checked.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, models, register_model

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.learn.histogram.kernel_cache import KernelCache

# The lane count of a vector is passed as the length of a tuple, which is a compile-time constant.
type VectorSize = tuple[int, ...]
NARROW_VECTOR, WIDE_VECTOR = (0,) * 4, (0,) * 16

# Callers omit an intrinsic's typing context, which numba's annotations do not express.
_define_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Return `function` as a numba kernel that releases the GIL and is cached on disk."""
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract", "nsz"},
        "no_cfunc_wrapper": True,
        "_nrt": False,  # no reference counting of array views
    }
    kernel: Any = njit(**options)(function)
    with suppress(RuntimeError):  # no cache directory is writable
        # As `cache=True` does, which takes no cache class.
        kernel._cache = KernelCache(function)  # type: ignore[no-untyped-call]
    return cast(Function, kernel)


def pad_length(length: int) -> int:
    """Round `length` up to one narrow vector, or to a multiple of the wide vector size."""
    if length <= len(NARROW_VECTOR):
        return len(NARROW_VECTOR)
    return math.ceil(length / len(WIDE_VECTOR)) * len(WIDE_VECTOR)


def select_vector_size(padded_length: int) -> VectorSize:
    """Return the vector size for traversing an axis whose length comes from `pad_length`."""
    return NARROW_VECTOR if padded_length == len(NARROW_VECTOR) else WIDE_VECTOR


def allocate_aligned_zeros(*shape: int) -> FloatArray:
    """Return float32 zeros that start at a cache line boundary.

    Accessing a vector that straddles two cache lines takes twice as long.
    """
    size = math.prod(shape)
    buffer = np.zeros(size + len(WIDE_VECTOR), np.float32)
    start = -buffer.__array_interface__["data"][0] // buffer.itemsize % len(WIDE_VECTOR)
    return buffer[start : start + size].reshape(shape)


class _VectorType(types.Type):
    """The numba type of a vector of `lane_count` float32 values."""

    def __init__(self, lane_count: int) -> None:
        super().__init__(f"float32x{lane_count}")
        self.llvm_type = ir.VectorType(ir.FloatType(), lane_count)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """The data model that lowers a `_VectorType` to an LLVM vector."""

    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)  # type: ignore[no-untyped-call]


@_define_intrinsic
def load_vector(_typing_context: Any, array: Any, offset: Any, vector_size: Any) -> Any:
    """Return the vector of `len(vector_size)` lanes at `offset` in `array`."""
    vector_type = _VectorType(len(vector_size))

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, arguments, vector_type)
        return builder.load(pointer, align=4)

    return vector_type(array, types.intp, vector_size), generate_code


@_define_intrinsic
def add_vector(_typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Add `vector` to `array` at `offset`, in place."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_pointer(context, builder, signature, arguments, vector)
        builder.store(builder.fadd(builder.load(pointer, align=4), arguments[2]), pointer, align=4)

    return types.none(array, types.intp, vector), generate_code


@_define_intrinsic
def multiply_add(_typing_context: Any, vector: Any, factor: Any, addend: Any) -> Any:
    """Return `vector * factor + addend`. A scalar `factor` or `addend` is broadcast."""
    operand_types = (
        operand if operand == vector else types.float32 for operand in (factor, addend)
    )

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        broadcast_mask = ir.Constant(ir.VectorType(ir.IntType(32), vector.llvm_type.count), None)
        operands = []
        for operand in arguments:
            if operand.type != vector.llvm_type:
                operand = builder.insert_element(arguments[0], operand, ir.IntType(32)(0))
                operand = builder.shuffle_vector(operand, operand, broadcast_mask)
            operands.append(operand)
        return builder.fadd(builder.fmul(*operands[:2]), operands[2])

    return vector(vector, *operand_types), generate_code


def _emit_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, vector_type: _VectorType
) -> Any:
    """Return an LLVM pointer to the vector at offset `arguments[1]` in the array `arguments[0]`."""
    array_type = signature.args[0]
    assert array_type.dtype == types.float32
    assert array_type.layout == "C"
    data_pointer = context.make_array(array_type)(context, builder, arguments[0]).data
    element_pointer = builder.gep(data_pointer, [arguments[1]])
    return builder.bitcast(element_pointer, vector_type.llvm_type.as_pointer())

"""The kernels' intrinsics, under numba-cuda."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import libdevice, types
from numba.cuda.extending import intrinsic
from numba.cuda.np.numpy_support import carray

Function = TypeVar("Function", bound=Callable[..., Any])

# The most threads that can `exchange` values: a warp.
LARGEST_TEAM = 32
ROUND_TO_EVEN = {np.float32: libdevice.rintf, np.float64: libdevice.rint}


def inline(function: Function) -> Function:
    """Make a function callable from kernels."""
    return cast(Function, cuda.jit(device=True, forceinline=True, lto=False)(function))


@inline
def multiply_add(a: Any, b: Any, c: Any) -> Any:
    return cuda.fma(a, b, c)


@inline
def atomic_max(pointer: Any, offset: Any, value: Any) -> None:
    cuda.atomic.max(carray(pointer, offset + 1), offset, value)


@inline
def member(team: int) -> Any:
    """Return this thread's number in its team, which is a power of two of neighbours."""
    return np.int32(cuda.threadIdx.x & (team - 1))


@inline
def exchange(value: Any, distance: int, team: int) -> Any:
    """Swap 32 or 64 bits with the member whose number is `member(team) ^ distance`."""
    members = ((1 << team) - 1) << (cuda.threadIdx.x & (LARGEST_TEAM - team))
    return cuda.shfl_xor_sync(members, value, distance)


def _each(typing: Any, function: Any, items: Any, shared: Any) -> Any:
    """Return `tuple(function(item, *shared) for item in items)`.

    A tuple lives in registers, where an array in a loop that is not unrolled would be in memory.
    """
    call = typing.resolve_function_type(function, (items.dtype, *shared), {})
    results = types.UniTuple(call.return_type, len(items))

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        run = context.get_function(function, call)
        rest = [builder.extract_value(arguments[2], n) for n in range(len(shared))]
        firsts = [builder.extract_value(arguments[1], n) for n in range(len(items))]
        return context.make_tuple(builder, results, [run(builder, [a, *rest]) for a in firsts])

    return results(function, items, shared), generate


def _store(_typing: Any, pointer: Any, offset: Any, values: Any) -> Any:
    """Write neighbours, 16 bytes at most, in one instruction. They are aligned to their size."""
    width, count = pointer.dtype.bitwidth, len(values)
    # The compiler would split a vector of more than four, so narrow values are packed in words.
    packed = min(max(32 // width, 1), count)
    word = ir.IntType(width * packed)
    vector = ir.VectorType(word, count // packed)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        words = [word(0)] * vector.count
        for lane in range(count):
            value = builder.bitcast(builder.extract_value(arguments[2], lane), ir.IntType(width))
            placed = builder.shl(builder.zext(value, word), word(lane % packed * width))
            words[lane // packed] = builder.or_(words[lane // packed], placed)
        whole = vector(None)
        for number, each in enumerate(words):
            whole = builder.insert_element(whole, each, ir.IntType(32)(number))
        address = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), vector.as_pointer())
        builder.store(whole, address, align=width * count // 8)
        return context.get_dummy_value()

    return types.void(pointer, offset, types.UniTuple(pointer.dtype, count)), generate


each, store = intrinsic(_each), intrinsic(_store)

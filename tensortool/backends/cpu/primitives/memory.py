"""Unchecked access to memory by address. Offsets count elements, and nothing need be aligned."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils

from tensortool.backends.cpu.primitives.core import (
    I32,
    I64,
    Value,
    Vector,
    an_integer,
    broadcast,
    call_intrinsic,
    like_first,
    nothing,
    pointer,
    primitive,
    shuffle,
    vector_at,
)
from tensortool.backends.cpu.records import CACHE_LINE

# Processors do not prefetch far enough by themselves. Measured: reading rows side by side gains
# 15%, and an enlargement that has to write to main memory up to 45%.
READ_AHEAD_BYTES, WRITE_AHEAD_BYTES = 512, 3072
# As LLVM numbers them.
_L1, _L2 = 3, 2


@primitive(like_first)
def load(builder: Any, kind: Vector, address: Value, offset: Value) -> Any:
    start = pointer(builder, address.llvm, kind.llvm.element, offset.llvm)
    return builder.load(builder.bitcast(start, kind.llvm.as_pointer()), align=1)


@primitive(like_first)
def load_in_order(builder: Any, kind: Vector, address: Value, offset: Value) -> Any:
    """Load the next part of a row, and prefetch a later one."""
    start = pointer(builder, address.llvm, kind.llvm.element, offset.llvm)
    _prefetch_after(builder, start, kind, READ_AHEAD_BYTES)
    return builder.load(builder.bitcast(start, kind.llvm.as_pointer()), align=1)


@primitive(like_first)
def load_one(builder: Any, kind: Vector, address: Value, offset: Value) -> Any:
    """Load one element into every lane."""
    element = builder.load(pointer(builder, address.llvm, kind.llvm.element, offset.llvm), align=1)
    return broadcast(builder, element, kind.lanes)


@primitive(lambda kind, _address: types.UniTuple(kind, 2))
def load_neighbours(builder: Any, kind: Vector, address: Value) -> Any:
    """Load a pair of neighbours for each lane, and return the first and the second of them."""
    pairs = Vector(kind.element.name, 2 * kind.lanes)
    both = builder.load(vector_at(builder, address.llvm, pairs), align=1)
    sides = [shuffle(builder, both, both, list(range(side, pairs.lanes, 2))) for side in (0, 1)]
    return cgutils.pack_array(builder, sides)


@primitive(like_first)
def gather(builder: Any, kind: Vector, address: Value, table: Value, first: Value) -> Any:
    """Load each lane from `address` plus a number of bytes, which `table` lists from `first` on.

    Gather instructions are no faster, take no small types, and are very slow on some processors.
    """
    lanes = kind.llvm(None)
    for lane in range(kind.lanes):
        entry = pointer(builder, table.llvm, I64, builder.add(first.llvm, I64(lane)))
        at = pointer(builder, builder.add(address.llvm, builder.load(entry)), kind.llvm.element)
        lanes = builder.insert_element(lanes, builder.load(at, align=1), I32(lane))
    return lanes


@primitive(nothing)
def store(builder: Any, address: Value, offset: Value, vector: Value) -> None:
    _store(builder, address, offset, vector)


@primitive(nothing)
def store_in_order(builder: Any, address: Value, offset: Value, vector: Value) -> None:
    """Store the next part of a row, and prefetch a later one."""
    start = _store(builder, address, offset, vector)
    _prefetch_after(builder, start, vector.type, WRITE_AHEAD_BYTES)


def _store(builder: Any, address: Value, offset: Value, vector: Value) -> Any:
    start = pointer(builder, address.llvm, vector.type.llvm.element, offset.llvm)
    builder.store(vector.llvm, builder.bitcast(start, vector.type.llvm.as_pointer()), align=1)
    return start


@primitive(an_integer)
def load_integer(builder: Any, address: Value, offset: Value) -> Any:
    return builder.load(pointer(builder, address.llvm, I64, offset.llvm), align=1)


@primitive(an_integer)
def load_bits(builder: Any, kind: Vector, address: Value) -> Any:
    """Load one element as an integer, without extending its sign."""
    element = builder.load(pointer(builder, address.llvm, kind.llvm.element), align=1)
    return builder.zext(element, I64)


@primitive(lambda *_: types.float64)
def load_real(builder: Any, address: Value, offset: Value) -> Any:
    return builder.load(pointer(builder, address.llvm, ir.DoubleType(), offset.llvm))


@primitive(nothing)
def store_integer(builder: Any, address: Value, offset: Value, integer: Value) -> None:
    builder.store(integer.llvm, pointer(builder, address.llvm, I64, offset.llvm), align=1)


def local_memory(size: int) -> Callable[[], int]:
    """Make the primitive that returns the address of `size` bytes on the kernel's stack."""

    @primitive(an_integer)
    def reserve(builder: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, I64, size // 8), I64)

    return reserve


@primitive(lambda kind, _address: types.CPointer(from_dtype(kind.element)))
def elements_at(builder: Any, kind: Vector, address: Value) -> Any:
    """Give a pointer that can be indexed, for a loop that takes one element at a time."""
    return pointer(builder, address.llvm, kind.llvm.element)


@primitive(nothing)
def prefetch(builder: Any, address: Value) -> None:
    """Start loading a cache line into L2. Any address will do: a prefetch never faults."""
    _prefetch(builder, address.llvm, _L2)


@primitive(nothing)
def prefetch_near(builder: Any, address: Value) -> None:
    """The same, into L1."""
    _prefetch(builder, address.llvm, _L1)


def _prefetch_after(builder: Any, start: Any, kind: Vector, distance: int) -> None:
    for line in range(0, kind.lanes * kind.element.itemsize, CACHE_LINE):
        _prefetch(builder, builder.add(builder.ptrtoint(start, I64), I64(distance + line)), _L1)


def _prefetch(builder: Any, address: Any, locality: int) -> None:
    line, read, data = pointer(builder, address, ir.IntType(8)), I32(0), I32(1)
    call_intrinsic(builder, "prefetch.p0", ir.VoidType(), line, read, I32(locality), data)


@primitive(an_integer)
def fetch_add(builder: Any, counter: Value) -> Any:
    """Add one to a counter that threads share, and return what it was."""
    return builder.atomic_rmw("add", pointer(builder, counter.llvm, I64), I64(1), "monotonic")


def _record_type(record: Any) -> Any:
    """Return Numba's type for one of the classes in `records`."""
    fields = record.__annotations__.values()
    kinds = [types.int64 if field is int else _record_type(field) for field in fields]
    return types.BaseTuple.from_types(kinds, record)


def _layout(kind: Any) -> Any:
    if kind is types.int64:
        return I64
    fields = [_layout(field) for field in kind]
    uniform = isinstance(kind, types.NamedUniTuple)
    return ir.ArrayType(fields[0], len(fields)) if uniform else ir.LiteralStructType(fields)


@primitive(lambda record, *_: _record_type(record.instance_class))
def load_record(builder: Any, record: Value, address: Value, position: Value) -> Any:
    layout = _layout(_record_type(record.type.instance_class))
    return builder.load(pointer(builder, address.llvm, layout, position.llvm))


@primitive(nothing)
def store_record(builder: Any, address: Value, record: Value) -> None:
    builder.store(record.llvm, pointer(builder, address.llvm, record.llvm.type))


@primitive(an_integer)
def call_on(builder: Any, kernel: Value, integers: Value) -> Any:
    """Call the kernel at an address with a tuple's integers as its arguments."""
    arguments = cgutils.unpack_tuple(builder, integers.llvm)
    signature = ir.FunctionType(I64, [I64] * len(arguments))
    return builder.call(builder.inttoptr(kernel.llvm, signature.as_pointer()), arguments)


@primitive(an_integer)
def call(builder: Any, kernel: Value, record: Value) -> Any:
    """Call the kernel at an address with the address of a record."""
    argument = builder.ptrtoint(cgutils.alloca_once_value(builder, record.llvm), I64)
    function = builder.inttoptr(kernel.llvm, ir.FunctionType(I64, [I64]).as_pointer())
    return builder.call(function, [argument])


@primitive(an_integer)
def call_with(builder: Any, function: Value, first: Value, second: Value) -> Any:
    """Call a C function of up to two integers or pointers, and return its `int`."""
    callee = builder.inttoptr(function.llvm, ir.FunctionType(I32, [I64, I64]).as_pointer())
    return builder.sext(builder.call(callee, [first.llvm, second.llvm]), I64)

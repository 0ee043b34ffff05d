"""The vector type, and the decorator that turns an emitter of LLVM code into a primitive."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

I32, I64 = ir.IntType(32), ir.IntType(64)
_FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}


class Vector(types.Type):  # type: ignore[misc]
    """Any number of lanes of a NumPy type; LLVM spreads them over the registers there are.

    float16 is held as its bits, and bool, the type of a comparison, as one bit a lane.
    """

    def __init__(self, element: str, lanes: int) -> None:
        self.element, self.lanes = np.dtype(element), lanes
        bits = 1 if element == "bool" else 8 * self.element.itemsize
        self.llvm = ir.VectorType(_FLOATS.get(element, ir.IntType(bits)), lanes)
        super().__init__(f"{element}x{lanes}")

    @property
    def suffix(self) -> str:
        """The type as LLVM spells it in the name of an intrinsic."""
        return f"v{self.lanes}{self.llvm.element.intrinsic_name}"

    def of(self, element: str) -> "Vector":
        return Vector(element, self.lanes)

    def constant(self, value: float) -> Any:
        return ir.Constant(self.llvm, [value] * self.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


class Value(NamedTuple):
    """An argument of a primitive: its Numba type and its LLVM value."""

    type: Any
    llvm: Any


def primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `emit(builder, *values)` callable in kernels; `result(*types)` gives its type.

    Where the kernel passes a type, such as a `Vector`, both functions get that type itself.
    """

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def define(_typing: Any, *given: Any) -> Any:
            given = tuple(types.unliteral(kind) for kind in given)
            kinds = [getattr(kind, "instance_type", kind) for kind in given]

            def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
                arguments = [
                    Value(kind, value) if kind is passed else kind
                    for kind, passed, value in zip(kinds, given, values, strict=True)
                ]
                emitted = emit(builder, *arguments)
                return context.get_dummy_value() if emitted is None else emitted

            return result(*kinds)(*given), lower

        define.__name__, define.__doc__ = emit.__name__, emit.__doc__
        define.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
        defined: Callable[..., Any] = intrinsic(define)
        return defined

    return decorate


def like_first(first: Any, *_others: Any) -> Any:
    return first


def an_integer(*_arguments: Any) -> Any:
    return types.int64


def nothing(*_arguments: Any) -> Any:
    return types.none


def call_intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments)


def pointer(builder: Any, address: Any, element: Any, offset: Any = None) -> Any:
    start = builder.inttoptr(address, element.as_pointer())
    return start if offset is None else builder.gep(start, [offset], source_etype=element)


def vector_at(builder: Any, address: Any, kind: Vector) -> Any:
    return pointer(builder, address, kind.llvm)


def row_address(builder: Any, rows: Value, row: int) -> Any:
    """Return the address of a row.

    `rows` is (address, stride in bytes, last row); later rows stand for the last one.
    """
    address, stride, last = (builder.extract_value(rows.llvm, field) for field in range(3))
    clamped = builder.select(builder.icmp_signed("<", last, I64(row)), last, I64(row))
    return builder.add(address, builder.mul(clamped, stride))


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Pick lanes of two vectors, numbered through both."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def interleave(builder: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """Alternate the lanes of two integer vectors, within each 128 bits as processors do.

    The results come from the lower and from the upper half of each 128 bits.
    """
    lanes, group = first.type.count, 128 // first.type.element.width
    lower = [
        start + lane + side
        for start in range(0, lanes, group)
        for lane in range(group // 2)
        for side in (0, lanes)
    ]
    upper = [lane + group // 2 for lane in lower]
    return shuffle(builder, first, second, lower), shuffle(builder, first, second, upper)


def concatenate(builder: Any, *vectors: Any) -> Any:
    """Join vectors of one type, whose number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    first, second = concatenate(builder, *vectors[:half]), concatenate(builder, *vectors[half:])
    return shuffle(builder, first, second, list(range(2 * first.type.count)))


def split(builder: Any, vector: Any, parts: int) -> list[Any]:
    lanes = vector.type.count // parts
    starts = range(0, vector.type.count, lanes)
    return [shuffle(builder, vector, vector, list(range(s, s + lanes))) for s in starts]


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return shuffle(builder, single, single, [0] * lanes)

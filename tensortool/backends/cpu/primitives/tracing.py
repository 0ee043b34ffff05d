"""Compiling the formulas of `plan.formulas`, by running them on lanes that emit code.

The code rounds wherever NumPy would, so both give the same bits. Only a sine is not NumPy's.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from tensortool.backends.cpu.compile import target
from tensortool.backends.cpu.primitives.core import (
    I64,
    Value,
    Vector,
    broadcast,
    call_intrinsic,
    pointer,
    primitive,
)
from tensortool.plan import formulas


class _Lanes(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array in a formula or, if `is_weak`, for a Python float."""

    def __init__(self, builder: Any, kind: Vector, llvm: Any, is_weak: bool = False) -> None:
        self.builder, self.kind, self.llvm, self.is_weak = builder, kind, llvm, is_weak

    def astype(self, element: Any) -> "_Lanes":
        kind = self.kind.of(np.dtype(element).name)
        widens = kind.element.itemsize > self.kind.element.itemsize
        resize = self.builder.fpext if widens else self.builder.fptrunc
        return _Lanes(self.builder, kind, resize(self.llvm, kind.llvm))

    def __array_ufunc__(self, ufunc: np.ufunc, _method: str, *operands: Any) -> "_Lanes":
        kind, values = self._promoted(operands)
        result = _OPERATIONS[ufunc](self.builder, kind, *values)
        is_weak = all(getattr(each, "is_weak", True) for each in operands)
        kind = kind if result.type == kind.llvm else kind.of("bool")
        return _Lanes(self.builder, kind, result, is_weak)

    def __array_function__(self, function: Any, _types: Any, operands: Any, _keywords: Any) -> Any:
        if function is np.sinc:
            return _sinc(self)
        assert function is np.where, f"{function.__name__} cannot be compiled"
        mask, *choices = operands
        if isinstance(mask, bool):
            return choices[not mask]
        kind, values = self._promoted(choices)
        return _Lanes(self.builder, kind, self.builder.select(mask.llvm, *values))

    def _promoted(self, operands: Any) -> tuple[Vector, list[Any]]:
        """As in NumPy, Python's numbers take the type of the arrays that they meet."""
        arrays = [x.kind.element for x in operands if isinstance(x, _Lanes) and not x.is_weak]
        kind = self.kind.of(np.result_type(*arrays, 1.0).name)
        return kind, [_as_lanes(x, kind) for x in operands]


def _as_lanes(operand: Any, kind: Vector) -> Any:
    if isinstance(operand, _Lanes):
        return operand.astype(kind.element).llvm
    return kind.constant(float(operand))


def _sinc(x: Any) -> Any:
    """A kernel has no library to take a sine from, so sum its series about the nearest integer."""
    whole = np.floor(x + 0.5)
    angle, series = (x - whole) * math.pi, 0.0
    for power in range(21, 0, -2):
        series = 1 / math.factorial(power) - series * (angle * angle)
    sign = 1 - 2 * (whole - 2 * np.floor(whole * 0.5))
    return np.where(x == 0, 1, sign * angle * series / (x * math.pi))


def _floor(builder: Any, kind: Vector, x: Any) -> Any:
    if target.current().has("sse4.1") or target.current().has("neon"):
        return call_intrinsic(builder, f"floor.{kind.suffix}", kind.llvm, x)
    # Without the instruction LLVM would call a library.
    whole = builder.sitofp(builder.fptosi(x, kind.of("int64").llvm), kind.llvm)
    is_above = builder.fcmp_ordered(">", whole, x)
    return builder.select(is_above, builder.fsub(whole, kind.constant(1)), whole)


_OPERATIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: lambda b, _, x, y: b.fadd(x, y),
    np.subtract: lambda b, _, x, y: b.fsub(x, y),
    np.multiply: lambda b, _, x, y: b.fmul(x, y),
    np.divide: lambda b, _, x, y: b.fdiv(x, y),
    np.negative: lambda b, _, x: b.fneg(x),
    np.less: lambda b, _, x, y: b.fcmp_ordered("<", x, y),
    np.equal: lambda b, _, x, y: b.fcmp_ordered("==", x, y),
    np.minimum: lambda b, _, x, y: b.select(b.fcmp_ordered("<", x, y), x, y),
    np.maximum: lambda b, _, x, y: b.select(b.fcmp_ordered(">", x, y), x, y),
    np.absolute: lambda b, kind, x: call_intrinsic(b, f"fabs.{kind.suffix}", kind.llvm, x),
    np.floor: _floor,
}


def tap_formula(*options: Any) -> Callable[..., Any]:
    """Make the primitive `(numbers, outputs, taps)` for the formula that has these options.

    It takes the address of a `Stepping` and gives the fields of a `Tap`, all as float64.
    """

    @primitive(lambda _numbers, outputs, _taps: types.UniTuple(outputs, len(formulas.Tap._fields)))
    def tap(builder: Any, numbers: Value, outputs: Value, taps: Value) -> Any:
        kind = outputs.type

        def number(position: int) -> _Lanes:
            loaded = builder.load(pointer(builder, numbers.llvm, kind.llvm.element, I64(position)))
            # So that what does not depend on the tap moves out of the loop over them.
            loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
            return _Lanes(builder, kind, broadcast(builder, loaded, kind.lanes), is_weak=True)

        at: Any = formulas.Stepping._make(map(number, range(len(formulas.Stepping._fields))))
        lanes: Any = (_Lanes(builder, kind, each.llvm) for each in (outputs, taps))
        fields = formulas.Formula(*options).tap(at, *lanes)
        return cgutils.pack_array(builder, [_as_lanes(field, kind) for field in fields])

    return tap

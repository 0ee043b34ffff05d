"""Making and filling arrays, on the host or on a GPU."""

from typing import Any

from tensortool.backends.cpu.buffers import allocate
from tensortool.backends.devices import is_on_gpu
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType


def empty(like: Any, shape: Shape, dtype: DType) -> Any:
    """Return a new array that lives where `like` does."""
    if not is_on_gpu(like):
        return allocate(shape, dtype)
    from tensortool.backends.cuda import pointwise

    return pointwise.empty(like, shape, dtype)


def paste(tile: Any, array: Any, index: tuple[slice | int, ...]) -> None:
    """Copy `tile` into a part of `array`, which lives in the same place."""
    if is_on_gpu(array):
        from tensortool.backends.cuda import pointwise

        pointwise.paste(tile, array, index)
    else:
        array[index] = tile

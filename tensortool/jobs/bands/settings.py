"""What a job may use, and what happens to its values on the way in and out."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tensortool.formats.options import DEFAULT_MAX_MEMORY
from tensortool.formats.source import Array
from tensortool.formats.values import convert, premultiply, unpremultiply
from tensortool.plan.passes import DType


class Settings(NamedTuple):
    device: str = "auto"
    threads: int | None = None
    max_memory: int = DEFAULT_MAX_MEMORY
    # Told the bytes done and the bytes in all.
    progress: Callable[[int, int], None] | None = None
    cluster: Any = None
    # Input, results and tables of one band. It stays in the cache from reading to writing, and
    # takes far longer than the Python around it.
    band_bytes: int = 8 << 20


class Conversion(NamedTuple):
    # The type to write, if not the plan's.
    dtype: DType | None = None
    # The axis of channels, if the colours are to be weighted by the last of them.
    alpha_axis: int | None = None

    def before(self, band: Array, dtype: DType) -> Array:
        band = convert(band, dtype)
        return band if self.alpha_axis is None else premultiply(band, self.alpha_axis)

    def after(self, band: Array) -> Array:
        dtype = self.written(band.dtype)
        if self.alpha_axis is None:
            return convert(band, dtype)
        return unpremultiply(band, self.alpha_axis, dtype)

    def written(self, dtype: DType) -> DType:
        return dtype if self.dtype is None else self.dtype

"""What a job may use, and what happens to its values on the way in and out."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tensortool.core.resources import DEFAULT_MAX_MEMORY
from tensortool.core.spec import Array, DType
from tensortool.ops.pointwise import convert, premultiply, unpremultiply

if TYPE_CHECKING:
    from tensortool.batch.cluster.connection import Cluster

# Below this, the Python around a band takes longer than the band.
_LEAST_BAND_BYTES = 256 << 10


class Settings(NamedTuple):
    device: str = "auto"
    threads: int | None = None
    max_memory: int = DEFAULT_MAX_MEMORY
    # Told the bytes done and the bytes in all.
    progress: Callable[[int, int], None] | None = None
    cluster: "Cluster | None" = None
    # Smaller bands spend their time in Python, and larger ones leave the cache before writing.
    most_band_bytes: int = 16 << 20

    @property
    def band_bytes(self) -> int:
        """What the input, results and tables of an ordinary band may take."""
        share = max(self.max_memory // 16, _LEAST_BAND_BYTES)
        return min(self.most_band_bytes, share, self.max_memory)

    @property
    def wide_band_bytes(self) -> int:
        """The same for a band that would otherwise read its input many times over."""
        return min(9 * self.band_bytes // 2, self.max_memory)

    @property
    def flight_bytes(self) -> int:
        """What all the bands in flight may take."""
        return min(9 * self.band_bytes, self.max_memory)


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

"""Internal masks. While a job runs, masked pixels are no-data in a type with room for that."""

import math

import numpy as np
from tifffile import TiffPage

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Access, Source
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.ops.nodata import is_valid
from tensortool.ops.pointwise import convert


def mask_of(page: TiffPage) -> TiffPage | None:
    pages = (each.aspage() for each in page.parent.pages)
    masks = (each for each in pages if each.is_mask and each is not page)
    return next((mask for mask in masks if mask.shaped == (1, *page.shaped[1:4], 1)), None)


def with_holes(spec: ArraySpec) -> ArraySpec:
    """Return the spec in which masked pixels are a value that no other pixel has."""
    dtype = _roomy(spec.dtype)
    return spec._replace(
        dtype=dtype,
        nodata=math.nan if dtype.kind == "f" else int(np.iinfo(dtype).min),
        storage=spec.storage._replace(masked_dtype=spec.dtype.name),
    )


def without_holes(spec: ArraySpec) -> ArraySpec | None:
    """Undo `with_holes`, if it was done and the values still have its type."""
    own = spec.storage.masked_dtype
    if own is None or spec.nodata is None or spec.dtype != _roomy(np.dtype(own)):
        return None
    return spec._replace(dtype=np.dtype(own), nodata=None)


def split(pixels: Array, nodata: float, dtype: DType) -> tuple[Array, Array]:
    """Return pixels of H, W and C in their own type, and the mask that is True where they are."""
    valid = is_valid(pixels, nodata)
    return convert(np.where(valid, pixels, 0), dtype), np.asarray(valid.any(axis=-1))


class MaskedSource(Source):
    """The values of one page, with holes where its mask has zeros."""

    access = Access.CHUNKED

    def __init__(self, values: Source, mask: Source) -> None:
        self.spec, self.chunks = with_holes(values.spec), values.chunks
        self._values, self._mask = values, mask

    def read(self, box: Box, out: Array | None = None) -> Array:
        sides = dict(zip(self.spec.names or (), box, strict=True))
        mask = self._mask.read((sides["H"], sides["W"]))
        values = self._values.read(box).astype(self.spec.dtype)
        plane = tuple(slice(None) if name in ("H", "W") else None for name in sides)
        np.copyto(values, self.spec.nodata or 0, where=mask[plane] == 0)
        return values


def _roomy(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else np.dtype(f"i{min(2 * dtype.itemsize, 8)}")

"""Finding a page's internal mask, and reading it as holes."""

import numpy as np
from tifffile import TiffPage

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Access, Source
from tensortool.core.spec import Array
from tensortool.formats.masks import with_holes


def mask_of(page: TiffPage) -> TiffPage | None:
    pages = (each.aspage() for each in page.parent.pages)
    masks = (each for each in pages if each.is_mask and each is not page)
    return next((mask for mask in masks if mask.shaped == (1, *page.shaped[1:4], 1)), None)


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

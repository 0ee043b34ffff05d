"""Which compression an output gets, and applying it to one strip or tile."""

from typing import Any, NamedTuple

import numpy as np
from tifffile import COMPRESSION, PREDICTOR, TIFF, TiffPage

from tensortool.core.spec import Array, ArraySpec, Storage
from tensortool.formats.options import WriteOptions

# Any other is lossy, or cannot hold every result, and so becomes deflate.
_KEPT = (COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ZSTD, COMPRESSION.LZMA)


def storage_of(page: TiffPage) -> Storage:
    if page.compression == COMPRESSION.NONE:
        return Storage()
    kind = page.compression if page.compression in _KEPT else COMPRESSION.ADOBE_DEFLATE
    return Storage(compression=int(kind), has_predictor=page.predictor != PREDICTOR.NONE)


class Compression(NamedTuple):
    kind: int
    level: int | None = None
    predictor: int = PREDICTOR.NONE

    @classmethod
    def of(cls, spec: ArraySpec, options: WriteOptions) -> "Compression | None":
        """Choose deflate for `--compression`, or else the input's own kind, or None for none."""
        level, dtype = options.compression, spec.dtype
        kind = COMPRESSION.ADOBE_DEFLATE if level else spec.storage.compression
        if kind is None or level == 0:
            return None
        if spec.storage.has_predictor and dtype in (np.float32, np.float64):
            return cls(kind, level, PREDICTOR.FLOATINGPOINT)
        if spec.storage.has_predictor and dtype.kind in "iu" and dtype.itemsize <= 4:
            return cls(kind, level, PREDICTOR.HORIZONTAL)
        return cls(kind, level)

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords for tifffile."""
        level = {"compressionargs": {"level": self.level}} if self.level else {}
        return {"compression": self.kind, "predictor": self.predictor, **level}

    def encode(self, segment: Array) -> bytes:
        """Compress contiguous rows, columns and samples."""
        if self.predictor != PREDICTOR.NONE:
            segment = TIFF.PREDICTORS[self.predictor](segment, axis=-2)
        rows = segment.reshape(len(segment), -1).view(np.uint8)  # PackBits keeps rows apart
        level = {"level": self.level} if self.level else {}
        return bytes(TIFF.COMPRESSORS[self.kind](rows, **level))

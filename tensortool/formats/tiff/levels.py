"""Writing a pyramid: as a cloud-optimised GeoTIFF, or with each page's levels in its SubIFDs.

All the tags come first, and then the tiles from the smallest level on.
"""

import functools
import io
import itertools
import math
import struct
from collections.abc import Sequence

import numpy as np
import tifffile
from tifffile import COMPRESSION

from tensortool.core.boxes import Shape
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import OptionError, library_errors
from tensortool.formats.format import LevelPlan, LevelSink, WriteOptions
from tensortool.formats.picture import encoding_errors
from tensortool.formats.raw import BEST_DEFLATE_RATIO
from tensortool.formats.tiff import fates
from tensortool.formats.tiff.pages import SOFTWARE, all_pages
from tensortool.formats.tiff.sinks import (
    Compression,
    PagesSink,
    SegmentSink,
    Settings,
    Spool,
    needs_bigtiff,
)
from tensortool.formats.tiff.write import Flavor, Pages, flavor_for, pages_for
from tensortool.steps.nodata import MaskAsNodata, split, without_mask
from tensortool.system.output import Output

_TILE_SIDES = (512, 256, 128)  # the first is GDAL's default for a COG
_MOST_TILE_BYTES = 4 << 20
_TILE_MULTIPLE = 16
_REDUCED, _MASK = 1, 4  # the flags of NewSubfileType
_NODATA_TAG = 42113
_MASK_COMPRESSION = Compression(COMPRESSION.ADOBE_DEFLATE, bits=1)
# What tells GDAL that a file is a COG. Each tile follows its size, and then repeats its last bytes.
_COG_PROMISES = (
    "LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    "BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_COG_MASK_PROMISE = "MASK_INTERLEAVED_WITH_IMAGERY=YES\n"
_LEADER = struct.Struct("<I")
_COPY_BYTES = 4 << 20


def plan_levels(path: str, spec: ArraySpec, options: WriteOptions, note: Note) -> LevelPlan:
    for flag in ("shards", "ome_version"):
        if getattr(options.pyramid, flag) is not None:
            raise OptionError(f"--{flag.replace('_', '-')} is for OME-Zarr, and not for TIFF")
    tile = dict(zip("HW", _tile(spec, options), strict=True))
    chunks = tuple(tile.get(name or "", 1) for name in spec.names or ())
    # No reader looks for masks in SubIFDs.
    drops_mask = without_mask(spec) and _has_subifds(spec, flavor_for(spec, path, ignore, True))
    steps = (MaskAsNodata(is_declared=True),) if drops_mask else ()
    return LevelPlan(steps, chunks, halves_slices=False)


def _has_subifds(spec: ArraySpec, flavor: Flavor) -> bool:
    frames = flavor.arrangement.forwards(spec.shape, 1)[:-3]
    return flavor.table is fates.OME or math.prod(frames) > 1


def _tile(spec: ArraySpec, options: WriteOptions) -> Shape:
    names = spec.names or ()
    plane = [names.index("H"), names.index("W")]
    if (given := options.pyramid.lengths("chunks", names, plane)) is None:
        pixel = spec.dtype.itemsize * (spec.shape[-1] if names[-1] == "C" else 1)
        most = min(_MOST_TILE_BYTES, options.max_memory // 16)
        return (next((n for n in _TILE_SIDES if n * n * pixel <= most), _TILE_SIDES[-1]),) * 2
    if any(given[axis] % _TILE_MULTIPLE for axis in plane):
        raise OptionError(f"the sides of a TIFF's tiles are multiples of {_TILE_MULTIPLE}")
    return tuple(given[axis] for axis in plane)


def create_levels(
    output: Output, spec: ArraySpec, shapes: Sequence[Shape], options: WriteOptions, note: Note
) -> list[LevelSink]:
    """Return a sink for each level. The last to finish writes the file."""
    if not output.has_temporary:
        raise OptionError("a pyramid cannot go to a pipe or a device", hint="name a file with -o")
    flavor = flavor_for(spec, output.path, note, has_levels=True)
    arrangement = flavor.arrangement
    # Labels gain nothing by a predictor, and a viewer loads compressed tiles sooner.
    storage = spec.storage._replace(
        compression=spec.storage.compression or COMPRESSION.ADOBE_DEFLATE,
        has_predictor=not (spec.is_labels or spec.palette),
    )
    pages = pages_for(spec._replace(storage=storage), flavor, options, note)
    output.check_room(pages.spec.nbytes // BEST_DEFLATE_RATIO)
    file = _File(output, pages, _tile(spec, options), _has_subifds(spec, flavor))
    to_pixels = functools.partial(pages.fitting.pixels, note=note)
    sinks = []
    for shape in shapes:
        stored = (*arrangement.forwards(shape, 1)[:-1], pages.spec.shape[-1])
        file.levels.append(level := _Level(file, stored, options.threads))
        sinks.append(
            LevelSink(PagesSink(level, spec._replace(shape=shape), arrangement, to_pixels))
        )
    return sinks


def count_levels(path: str) -> int:
    with library_errors("the TIFF file is damaged"), tifffile.TiffFile(path) as file:
        first = file.pages.first
        if first.subifds:
            return 1 + len(first.subifds)
        return 1 + sum(page.is_reduced and not page.is_mask for page in all_pages(file))


class _Level(SegmentSink):
    """Compresses the tiles of one level."""

    is_concurrent = True

    def __init__(self, file: "_File", shape: Shape, threads: int | None) -> None:
        super().__init__(shape, file.tile, is_tiled=True, threads=threads)
        self.shape, self._file, self.padding = shape, file, file.pages.mask_value or 0
        # Of each tile in the spool, and of any mask's beside it.
        self.extents = np.zeros((self.count, 1 + file.has_mask, 2), np.int64)

    def store(self, number: int, pixels: Array) -> None:
        file, masks = self._file, []
        if file.has_mask:
            pixels, mask = split(pixels, self.padding, file.pages.spec.dtype)
            masks.append(_MASK_COMPRESSION.encode(mask[..., None]))
        encoded = file.compression.encode(pixels), *masks
        self.extents[number] = [file.spool.hold(data) for data in encoded]

    def finish(self) -> None:
        if self is self._file.levels[-1]:
            self._file.finish()


class _File:
    """Holds the tiles of all levels, and in the end writes them behind their tags."""

    def __init__(self, output: Output, pages: Pages, tile: Shape, has_subifds: bool) -> None:
        self.pages, self.tile, self.has_mask = pages, tile, pages.mask_value is not None
        self.compression = pages.compression or Compression(COMPRESSION.NONE)
        self.levels: list[_Level] = []
        self.spool, self._output, self._has_subifds = Spool(output), output, has_subifds

    def finish(self) -> None:
        extents = np.concatenate([level.extents.reshape(-1, 2) for level in reversed(self.levels)])
        sizes = extents[:, 1]
        lengths = sizes + 2 * _LEADER.size
        many = self.pages.spec._replace(shape=(len(self.levels), *self.pages.spec.shape))
        with encoding_errors("tiff", self.pages.spec.shape):
            header = self._header(needs_bigtiff(many, int(lengths.sum()), len(sizes)))
            # The first time makes room for the numbers, which moves the tiles.
            for _ in range(2):
                first = header.seek(0, io.SEEK_END) + _LEADER.size
                self._point_at_tiles(header, first + lengths.cumsum() - lengths, sizes)
        buffer = bytearray(header.getbuffer())
        self._output.reserve(len(buffer) + int(lengths.sum()))
        for data in self.spool.read(extents):
            buffer += _LEADER.pack(len(data)) + data + data[-_LEADER.size :]
            if len(buffer) > _COPY_BYTES:
                self._output.write(buffer)
                buffer.clear()
        self._output.write(buffer)

    def _header(self, bigtiff: bool) -> io.BytesIO:
        """Have tifffile write all the directories, with empty tiles."""
        header, is_ome = io.BytesIO(), "ome" in self.pages.settings
        with tifffile.TiffWriter(header, bigtiff=bigtiff, byteorder="<", ome=is_ome) as writer:
            if not self._has_subifds:
                promises = _COG_PROMISES + _COG_MASK_PROMISE * self.has_mask
                size = f"GDAL_STRUCTURAL_METADATA_SIZE={len(promises):06} bytes\n"
                writer.filehandle.write((size + promises).encode())
            # GDAL's order is the page, its mask, the other levels, and then their masks.
            directories = itertools.product(range(1 + self.has_mask), self.levels)
            for is_mask, level in sorted(directories, key=lambda d: d[1] is not self.levels[0]):
                settings = self._settings(level, bool(is_mask))
                writer.write(itertools.repeat(b"", level.count), tile=self.tile, **settings)
        self.compression.declare(header)
        return header

    def _settings(self, level: _Level, is_mask: bool) -> Settings:
        shape, is_reduced = level.shape, level is not self.levels[0]
        flags = _REDUCED * is_reduced | _MASK * is_mask
        common = {"subfiletype": flags, "software": False, "metadata": None}
        if is_mask:
            of_mask = {"shape": shape[-3:-1], "dtype": bool, "photometric": "mask"}
            return common | of_mask | {"compression": _MASK_COMPRESSION.kind}
        settings = {key: value for key, value in self.pages.settings.items() if key != "ome"}
        settings |= self.compression.settings | {"dtype": self.pages.spec.dtype}
        # tifffile takes empty tiles only as compressed ones. `_point_at_tiles` corrects that.
        if settings["compression"] == COMPRESSION.NONE:
            settings["compression"] = COMPRESSION.ADOBE_DEFLATE
        settings["shape"] = shape if shape[-1] > 1 else shape[:-1]
        if not is_reduced:
            own = {"subifds": len(self.levels) - 1} if self._has_subifds else {"metadata": None}
            return settings | own | {"software": SOFTWARE}
        settings["extratags"] = [tag for tag in settings["extratags"] if tag[0] == _NODATA_TAG]
        if "resolution" in settings:
            sides = zip(shape[-2:-4:-1], self.levels[0].shape[-2:-4:-1], strict=True)
            dots = zip(settings["resolution"], sides, strict=True)
            settings["resolution"] = tuple(each * new / old for each, (new, old) in dots)
        return settings | common

    def _point_at_tiles(self, header: io.BytesIO, offsets: Array, sizes: Array) -> None:
        """Give each directory its tiles' places and sizes, from all those of the file."""
        tables, rest = {}, np.stack([offsets, sizes], axis=-1)
        for level in reversed(self.levels):
            own, rest = np.split(rest, [level.extents.size // 2])
            by_page = own.reshape(math.prod(level.shape[:-3]), -1, *level.extents.shape[-2:])
            for is_mask in range(by_page.shape[2]):
                tables[level.shape[-3:-1], is_mask] = iter(by_page[:, :, is_mask])
        header.seek(0)
        with tifffile.TiffFile(header) as file:
            kind = "Q" if file.is_bigtiff else "I"
            for page in all_pages(file):
                table = next(tables[(page.imagelength, page.imagewidth), page.is_mask])
                page.tags["TileOffsets"].overwrite(table[:, 0].tolist(), dtype=kind)
                page.tags["TileByteCounts"].overwrite(table[:, 1].tolist(), dtype=kind)
                if not page.is_mask:
                    page.tags["Compression"].overwrite(self.compression.kind)

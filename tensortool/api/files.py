"""Reading and writing files from Python."""

import builtins
import math
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from tensortool.api.apply import warn_of
from tensortool.api.arrays import Named, computed, masked_array_in, unwrap, wrap
from tensortool.backends.devices import is_on_gpu
from tensortool.core import arguments
from tensortool.core.axes import check_names, parse_names
from tensortool.core.nodata import NoData, as_nodata
from tensortool.core.resources import DEFAULT_MAX_MEMORY, Resources
from tensortool.core.spec import ITS_MASK, Array, ArraySpec, DTypeLike
from tensortool.errors import DTypeError, OptionError, OptionTypeError, naming_file_in_errors
from tensortool.execute.pipelines import read
from tensortool.formats.format import Abilities, PaletteChoice, ReadOptions, WriteOptions
from tensortool.formats.read import open_single
from tensortool.formats.registry import Sidecar, output_format, sidecar_names, sidecars_of
from tensortool.formats.write import write_array
from tensortool.ops.operator import AxisOptions
from tensortool.steps import nodata as masks
from tensortool.steps.shape import index_of
from tensortool.system.streams import location


def load(
    path: str | os.PathLike[str],
    *,
    key: str | None = None,
    frame: int | None = None,
    layout: Iterable[str] | None = None,
    slice: Mapping[Any, int | builtins.slice] | None = None,
    palette: PaletteChoice | None = None,
    nodata: NoData | None = None,
    ignore_orientation: bool = False,
    lenient: bool = False,
    keep_metadata: bool = False,
    max_memory: int = DEFAULT_MAX_MEMORY,
) -> Named:
    """Read an array or an image of any format, as the commands do. Their notes are warnings.

    The `array` of a TIFF file with a mask is a masked array.

    Args:
        path: A file or a Zarr store, on a disk or at a URL.
        key: The array to read, in a `.npz` file or a Zarr group.
        frame: The one frame to read of a stack or an animation.
        layout: A name for each axis, as in "HWC", instead of the file's own.
        slice: The part to read: an index or a slice for any axes, by name or number.
        palette: "expand" gives a palette image's colours instead of its indices.
        nodata: The value that marks holes, or "none", instead of the file's own.
        ignore_orientation: Do not apply the EXIF orientation.
        lenient: Take what can be decoded of a damaged picture.
        keep_metadata: Read a picture's EXIF, XMP and text too, for `save` to write.
        max_memory: The most bytes to hold. A larger array is refused before it is read.
    """
    _check_palette(palette)
    if not isinstance(slice, Mapping | None):
        raise OptionTypeError(
            f"`slice` maps axes to indices, as in {{'T': 0}}; it is not {slice!r}"
        )
    indices = tuple((arguments.axis(axis), index_of(at)) for axis, at in (slice or {}).items())
    axes = AxisOptions(layout_names(layout), slice=indices)
    options = read_options(key, nodata, keep_metadata, max_memory)._replace(
        frame=arguments.optional_integer(frame, "the frame"),
        palette=palette,
        ignore_orientation=ignore_orientation,
        lenient=lenient,
    )
    notes: list[str] = []
    path = location(os.fsdecode(path))
    with naming_file_in_errors(path), open_single(path, options, notes.append) as stored:
        input = stored.then(*axes.reading_steps(stored.spec))
        array = read(input, Resources(max_memory=options.max_memory, note=notes.append))
    warn_of(notes)
    spec = input.spec._replace(names=input.spec.names or (None,) * array.ndim)
    array = np.require(array, requirements=("C", "W"))
    if own := masks.without_mask(spec):
        array, spec = masks.to_masked_array(array, spec, own.dtype, fill_value=0)
    named: Named = wrap(array, spec)
    return named


def save(
    path: str | os.PathLike[str],
    x: Any,
    *,
    format: str | None = None,
    dtype: DTypeLike | None = None,
    output_layout: Iterable[str] | None = None,
    normalize: Literal["minmax"] | tuple[float, float] | None = None,
    colormap: str | None = None,
    quality: int | None = None,
    compression: int | None = None,
    palette: PaletteChoice | None = None,
) -> None:
    """Write an array, as the commands do: whole or not at all. Their notes are warnings.

    Args:
        path: The file or Zarr store to write, or to replace.
        x: A `Named` array, or anything that `numpy.asarray` takes.
        format: The format's name, if the suffix is not to choose it.
        dtype: The type to write. Integers round and saturate.
        output_layout: The order to give the named axes, as in "CHW".
        normalize: The values to map to the full range of the image.
        colormap: Draw one channel as a heat map, such as "viridis".
        quality: Of a lossy format, from 1 to 100.
        compression: Of a lossless format, from 0 (fast) to 9 (small).
        palette: "keep" writes the indices where the format cannot hold a palette.
    """
    _check_palette(palette)
    check_settings(compression, quality)
    to = arguments.optional_dtype(dtype)
    options = WriteOptions(
        format=format,
        quality=quality,
        compression=compression,
        normalize=_limits(normalize),
        colormap=colormap,
        dtype=None if to is None else to.name,
        palette=palette,
        layout=layout_names(output_layout),
        max_memory=sys.maxsize,
    )
    (array, spec), masked = unwrap(x), masked_array_in(x)
    if is_on_gpu(array):
        raise DTypeError("an array on a GPU cannot be saved", hint="copy it to the host first")
    if masked is not None:
        array = masked = computed(masked)
    array = np.asarray(array, spec.dtype)
    if spec.storage.is_bilevel:  # the caller may have written to it
        spec = spec.filled_with(*np.unique(array).tolist())
    spec = spec._replace(names=spec.names if any(spec.names or ()) else None)
    notes: list[str] = []
    chosen = output_format(os.fspath(path), format)
    if masked is not None:
        array, spec = _with_holes(masked, spec, options, chosen.load().abilities)
    with chosen.load().open_output(path) as output:
        if not chosen.load().abilities.arrays and (spec.storage.sidecars or os.path.exists(path)):
            output.stale_sidecars = _stale_sidecars(output.path)
        write_array(
            output, array, spec, options, Resources(max_memory=sys.maxsize, note=notes.append)
        )
        output.commit()
    warn_of(notes)


def _stale_sidecars(path: str) -> tuple[str, ...]:
    """Return the sidecars that go with a picture that is replaced, but for unknown ones."""
    if not (names := sidecars_of(path)):
        return ()
    from tensortool.formats.sidecars import own_sidecars

    folder, kinds = os.path.dirname(path), sidecar_names(os.path.basename(path))
    own = own_sidecars(path, names)
    return tuple(os.path.join(folder, name) for name in own if kinds[name] is not Sidecar.UNKNOWN)


def _with_holes(
    masked: Any, spec: ArraySpec, options: WriteOptions, abilities: Abilities
) -> tuple[Array, ArraySpec]:
    """Turn an array's mask into holes that a format can mark, or else into zeros with a note."""
    if (options.draws and spec.dtype.kind in "biuf") or _is_one_mask(masked, spec):
        return masks.from_masked_array(masked, spec)
    if not np.ma.is_masked(masked):
        return np.asarray(masked, spec.dtype), spec
    stays_float = spec.dtype.kind == "f" and options.dtype is None
    if not (masks.has_room(spec.dtype) and (abilities.arrays or abilities.masks or stays_float)):
        blank = np.zeros((), spec.dtype)
        return np.asarray(masked.filled(blank), spec.dtype), spec.leaving_out(ITS_MASK)
    array, spec = masks.from_masked_array(masked, spec)
    # A TIFF's mask is one plane for all channels, so these holes need a no-data value.
    return array, masks.MaskAsNodata(is_declared=True).describe(spec) if abilities.masks else spec


def _is_one_mask(masked: Any, spec: ArraySpec) -> bool:
    """Tell whether an array's mask is the same for all channels, as that of a file must be."""
    is_picture = len(spec.shape) == 2 or spec.names == ("H", "W", "C")
    is_plain = spec.nodata is None and spec.palette is None and masks.has_room(spec.dtype)
    if not (is_picture and is_plain):
        return False
    mask = np.atleast_3d(np.ma.getmaskarray(masked))
    return bool((mask == mask[..., :1]).all())


def read_options(
    key: str | None, nodata: NoData | None, keep_metadata: bool, max_memory: int
) -> ReadOptions:
    """Check a caller's arguments, and return the options that read a file with its mask."""
    return ReadOptions(
        key=key,
        copies_values=True,
        applies_mask=True,
        nodata=None if nodata is None else as_nodata(nodata),
        keep_metadata=keep_metadata,
        max_memory=arguments.integer(max_memory, "`max_memory`, in bytes,"),
    )


def check_settings(compression: int | None, quality: int | None = None) -> None:
    if compression not in (None, *range(10)):
        raise OptionError(f"the compression is from 0 to 9, not {compression!r}")
    if quality not in (None, *range(1, 101)):
        raise OptionError(f"the quality is from 1 to 100, not {quality!r}")


def layout_names(layout: Iterable[str] | None) -> tuple[str, ...] | None:
    if layout is None:
        return None
    names = parse_names(layout) if isinstance(layout, str) else tuple(layout)
    check_names(names)
    return names


def _limits(normalize: Any) -> Literal["minmax"] | tuple[float, float] | None:
    if normalize is None:
        return None
    if isinstance(normalize, str) and normalize == "minmax":
        return "minmax"
    match arguments.per_axis(normalize, arguments.real, "a limit of `normalize`"):
        case (low, high) if -math.inf < low < high < math.inf:
            return low, high
    raise OptionError(f"`normalize` is 'minmax', or a low and a higher number, not {normalize!r}")


def _check_palette(palette: object) -> None:
    if palette not in (None, "keep", "expand"):
        raise OptionError(f"`palette` is 'keep' or 'expand', not {palette!r}")

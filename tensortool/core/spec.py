"""All that is known about an array besides its values."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensortool.core.axes import Names
from tensortool.core.boxes import Shape
from tensortool.core.coordinates import PIXEL, Coordinates, Placement, Ruler

T = TypeVar("T")

DType = np.dtype[Any]
# `numpy.typing` has this too, but importing it would add to the start of every command.
DTypeLike = DType | type | str
Array = np.ndarray[tuple[Any, ...], DType]
# Values, and after them their index map if they have one.
Arrays = tuple[Array, ...]

INDEX_DTYPE = np.dtype(np.int64)

# Colour models other than grey and RGB.
CMYK = "CMYK"
LAB = "Lab"  # as TIFF stores it: a and b are signed numbers in an unsigned array
OFFSET_LAB = "ICCLab"  # a and b are offset by half the range, and so can be blended
PREMULTIPLIED = "premultiplied"  # grey or RGB that is already multiplied by alpha

ALPHA = "alpha"
# The one entry of `ArraySpec.left_out` that changes what the values mean.
ITS_MASK = "its mask"
_OF_CHANNELS = "what it says of each channel"


class ColorTags(NamedTuple):
    """What colours the values stand for, where that is not said by an ICC profile."""

    # The primaries and the transfer function, as ITU-T H.273 numbers them.
    cicp: tuple[int, int] | None = None
    # As in PNG: 1 is linear light, and 1 / 2.2 is usual.
    gamma: float | None = None
    # x and y of white, red, green and blue.
    chromaticities: tuple[float, ...] | None = None


class Metadata(NamedTuple):
    """What a picture says about itself, besides what its values mean."""

    exif: bytes | None = None  # a TIFF structure, from its byte order mark on
    xmp: bytes | None = None
    text: tuple[tuple[str, str], ...] = ()  # keywords, as in PNG, and their text


class Channel(NamedTuple):
    """What a file says of one channel. Raster formats call that a band."""

    # ALPHA, a colour such as "red", or None for plain data.
    role: str | None = None
    name: str | None = None
    # A stored value means `scale * value + offset` of `unit`.
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    # How a viewer shows it: in this colour, as RRGGBB, and between these two values.
    color: str | None = None
    window: tuple[float, float] | None = None
    # Of excitation and of emission, in nanometres.
    wavelengths: tuple[float | None, float | None] | None = None
    # Any other technical items, as pairs of a name and a text.
    items: tuple[tuple[str, str], ...] = ()


class Field(NamedTuple):
    """An item of a file that nothing else in a spec stands for, kept for an output of its family.

    `formats.metadata.Fates` makes these, and gives them back.
    """

    family: str
    name: str
    # What a note calls it. One with no title only says how the values were stored, and is no loss.
    title: str
    # Text, bytes, a number, or tuples of those. None for private text that was not asked for.
    value: Any = None
    # If there are any, the value is nested tuples, with an entry for each position along these.
    # An empty tuple only marks its axes, and stays true when they are resampled.
    axes: tuple[int, ...] = ()

    def fits(self, shape: Shape) -> bool:
        """Tell whether it still has an entry for each position."""
        entries = self.value
        for axis in self.axes if entries else ():
            if axis >= len(shape) or len(entries) != shape[axis]:
                return False
            entries = entries[0]
        return True

    def taken(self, positions: Sequence[range | int]) -> "Field":
        """Keep the entries at these positions of each axis of the array."""

        def take(entries: Any, axes: tuple[int, ...]) -> Any:
            if not axes:
                return entries
            if isinstance(chosen := positions[axes[0]], int):
                return take(entries[chosen], axes[1:])
            return tuple(take(entries[position], axes[1:]) for position in chosen)

        if not self.value:
            return self
        kept = tuple(axis for axis in self.axes if isinstance(positions[axis], range))
        return self._replace(value=take(self.value, self.axes), axes=kept)


class Storage(NamedTuple):
    """How an input was stored, so that an output of its format is stored alike."""

    # The kind of stack, such as "ome-tiff", "imagej" or "ome-zarr".
    flavor: str | None = None
    # A lossless one of TIFF's, by its number.
    compression: int | None = None
    has_predictor: bool = False
    # The values' own type, where a mask is read as no-data and that needs a wider one.
    masked_dtype: str | None = None
    # Pairs of our name for an axis and the file's, such as H and y.
    axis_names: tuple[tuple[str, str], ...] = ()
    # Pairs of a channel's name and its own type, where the channels differ in that.
    channel_dtypes: tuple[tuple[str, str], ...] = ()
    # The file has one bit a pixel, and no step has made other values.
    is_bilevel: bool = False
    # The kinds of sidecar that a picture came with, as `formats.registry.Sidecar` names them.
    sidecars: tuple[str, ...] = ()


class ArraySpec(NamedTuple):
    """Describes an array before it exists, so that a job is checked before any work. Hashable."""

    shape: Shape
    dtype: DType
    # One for each axis, or None if no axis has a name.
    names: Names | None = None
    # One of the models above; None is grey or RGB, with or without alpha.
    color: str | None = None
    # R, G, B and A of each entry; the values are indices into it.
    palette: bytes | None = None
    # In use, where a uint16 image has fewer than 16.
    bits: int | None = None
    icc_profile: bytes | None = None
    color_tags: ColorTags | None = None
    # Only if it is to be written: it differs from file to file, and steps are cached by spec.
    metadata: Metadata | None = None
    # What the file holds that was not read, such as "EXIF" or "a gain map". An output says so.
    left_out: tuple[str, ...] = ()
    # Of each frame of an animation, in milliseconds.
    durations: tuple[float, ...] | None = None
    # How often an animation runs; 0 is for ever.
    plays: int = 0
    # The value that marks no-data. NaN is always `math.nan`, so that equal specs compare equal.
    nodata: float | None = None
    coordinates: Coordinates | None = None
    # One for each channel, where the file says more than their number implies.
    channels: tuple[Channel, ...] | None = None
    storage: Storage = Storage()
    # The file declares that its values are labels, which must never be blended.
    is_labels: bool = False
    fields: tuple[Field, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def rulers(self) -> tuple[Ruler | None, ...]:
        """One for each axis, or None where it is not measured."""
        known = self.coordinates.rulers if self.coordinates else ()
        return (*known, *(None,) * (len(self.shape) - len(known)))

    @property
    def spacing(self) -> tuple[float | None, ...] | None:
        return self._measured(lambda ruler, _: abs(ruler.spacing))

    @property
    def origin(self) -> tuple[float | None, ...] | None:
        return self._measured(lambda ruler, coordinates: coordinates.world_origin(ruler))

    @property
    def unit(self) -> tuple[str | None, ...] | None:
        return self._measured(lambda ruler, _: ruler.unit)

    @property
    def bit_value(self) -> int:
        """What a set bit of a one-bit file is read as: a raster's number, or else white."""
        tags = dict(self.coordinates.tags if self.coordinates else ())
        # A picture that only a file beside it puts on a map is still a picture.
        return 1 if "geo_keys" in tags and not tags.get("is_beside") else 255

    def axis_named(self, name: str) -> int | None:
        return self.names.index(name) if self.names and name in self.names else None

    def leaving_out(self, *parts: str) -> "ArraySpec":
        """Record parts of the file that no output gets, for a note to name."""
        if not parts:
            return self
        return self._replace(left_out=tuple(dict.fromkeys(self.left_out + parts)))

    def moved(self, placements: Mapping[int, Placement]) -> "ArraySpec":
        """Return the spec after a step that resamples these axes, but with its old shape."""
        spec = self
        if spec.fields or spec.channels:
            moved = {axis for axis, placement in placements.items() if placement != Placement()}
            spec = spec._without([f for f in spec.fields if f.value and moved.intersection(f.axes)])
            if spec.channels and spec.axis_named("C") in moved:
                is_told = any(channel != Channel(channel.role) for channel in spec.channels)
                spec = spec._replace(channels=None).leaving_out(*[_OF_CHANNELS] * is_told)
        if spec.coordinates is None:
            return spec
        return spec._replace(coordinates=spec.coordinates.moved(placements))

    def with_rulers_of(self, axes: Iterable[int | None]) -> "ArraySpec":
        """Return the spec after a step that reorders, adds or drops axes, with its old shape."""
        spec, order = self, tuple(axes)
        if spec.fields:
            gone = set(range(len(spec.shape))).difference(order)
            whole = [0 if n == 1 and a in gone else range(n) for a, n in enumerate(spec.shape)]
            spec = spec._replace(fields=spec.fields_at(whole))
            spec = spec._without([f for f in spec.fields if gone.intersection(f.axes)])
            fields = (f._replace(axes=tuple(map(order.index, f.axes))) for f in spec.fields)
            spec = spec._replace(fields=tuple(fields))
        if spec.coordinates is None:
            return spec
        return spec._replace(coordinates=spec.coordinates.of_axes(order))

    def fields_at(self, positions: Sequence[range | int]) -> tuple[Field, ...]:
        """Return the fields of the part at these positions of each axis."""
        return tuple(f.taken(positions) if f.fits(self.shape) else f for f in self.fields)

    def filled_with(self, *values: float) -> "ArraySpec":
        """Return the spec after a step that adds these values, which may need more than one bit."""
        if self.storage.is_bilevel and not {0, self.bit_value}.issuperset(values):
            return self._replace(storage=self.storage._replace(is_bilevel=False))
        return self

    def _without(self, lost: list[Field]) -> "ArraySpec":
        if not lost:
            return self
        kept = tuple(field for field in self.fields if field not in lost)
        return self._replace(fields=kept).leaving_out(*(f.title for f in lost if f.title))

    def _measured(self, read: Callable[[Ruler, Coordinates], T]) -> tuple[T | None, ...] | None:
        """Read each axis's ruler, if any axis has a real size."""
        rulers = [ruler if ruler and ruler.unit != PIXEL else None for ruler in self.rulers]
        if self.coordinates is None or not any(rulers):
            return None
        return tuple(read(ruler, self.coordinates) if ruler else None for ruler in rulers)


Specs = tuple[ArraySpec, ...]


def holds(dtype: DType, value: float) -> bool:
    """Tell whether a type has this value. A float type may round it, as -3.4e38 needs."""
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            return not math.isfinite(value) or bool(np.isfinite(dtype.type(value)))
    if dtype.kind not in "biu":
        return False
    low, high = integer_range(dtype)
    return low <= value <= high and value % 1 == 0


def integer_range(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def nodata_of(spec: ArraySpec) -> float | None:
    """Return an array's no-data value, unless its file declares one that its type cannot hold."""
    return spec.nodata if spec.nodata is not None and holds(spec.dtype, spec.nodata) else None

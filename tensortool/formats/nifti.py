"""NIfTI volumes, versions 1 and 2, plain or gzipped. The array has nibabel's shape."""

import math
import struct
import types
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError

from tensortool.core.axes import SLICES
from tensortool.core.boxes import Box
from tensortool.core.coordinates import PIXEL, SPACE, Coordinates, Ruler, ratio, unit_named
from tensortool.core.pipeline import Input, Sink, Step
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import DTypeError, FormatError, ShapeError, library_errors
from tensortool.formats.format import Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.metadata import carrying, note_dropped, take_carried
from tensortool.formats.raw import BEST_DEFLATE_RATIO, DecompressedSource, RawSink, TransposedSink
from tensortool.steps.shape import Transpose
from tensortool.steps.values import Pointwise
from tensortool.system.output import Output
from tensortool.system.streams import CHUNK, Stream
from tensortool.system.threads import for_each, workers_for

# nibabel's classes have no types.
Header = Any

_HOLDS = Holds.RESOLUTION | Holds.SPACING | Holds.POSITION | Holds.ORIENTATION
_HOLDS |= Holds.TIME_STEP

_VERSIONS: dict[int, Header] = {1: nibabel.Nifti1Header, 2: nibabel.Nifti2Header}
_NAMES = ("W", "H", "D", "T", "C", None, None)
_LENGTH_UNITS = {"m": "meter", "mm": "mm", "µm": "micron"}
_TIME_UNITS = {"s": "sec", "ms": "msec", "µs": "usec", "hz": "hz", "ppm": "ppm", "rads": "rads"}
_INTENT = ("intent_code", "intent_p1", "intent_p2", "intent_p3")
# The types whose voxels are colours, by their number of channels.
_COLOR_TYPES = {3: "RGB", 4: "RGBA"}
# Fields that stay true of the result, with those that NIfTI-1 has inherited from Analyze.
_DESCRIPTIONS = (
    *("descrip", "aux_file", "intent_name", "cal_min", "cal_max", "unused_str"),
    *("data_type", "db_name", "extents", "session_error", "regular", "glmin", "glmax"),
)
_SLICE_TIMING = ("slice_code", "slice_start", "slice_end", "slice_duration")
_TIME_BITS = 0x38  # of `xyzt_units`
_CIFTI_INTENTS = range(3000, 3100)
_ALIGNED = 2  # the code of a world that is not the scanner's, and not an atlas's
_WARNING = 30  # nibabel's level for a fault that it mends by guessing
# From a voxel's centre, where NIfTI's indices are whole, to its first corner.
_TO_EDGE = np.array([[1, 0, 0, -0.5], [0, 1, 0, -0.5], [0, 0, 1, -0.5], [0, 0, 0, 1]])

_GZIP_MAGIC = b"\x1f\x8b"
# Deflated, with no name, no time and no known system.
_GZIP_HEADER = _GZIP_MAGIC + b"\x08\0\0\0\0\0\0\xff"
_LAST_BLOCK = b"\x03\0"
_PIECE_BYTES = 512 << 10
# Several times as fast as zlib's fastest level, and about as small.
_ISAL_LEVEL = 2
# If its first block is long, ISA-L hashes an address in place of some of the first bytes, and now
# and then the same data gives other bytes on another run. A short first block avoids that code.
_FIRST_BLOCK = 16

_UNREADABLE = "the NIfTI file is damaged or unsupported"


def _kind_of(start: bytes) -> Header | None:
    """Return nibabel's class for a header that starts with these bytes."""
    sizes = int.from_bytes(start[:4], "little"), int.from_bytes(start[:4], "big")
    return next((kind for kind in _VERSIONS.values() if kind.sizeof_hdr in sizes), None)


def _read_header(stream: Stream, note: Note) -> Header:
    kind = _kind_of(stream.peek(4))
    if kind is None:
        raise FormatError("it is gzipped, but not NIfTI", hint="pipe it in through zcat")
    if len(block := stream.read(kind.sizeof_hdr)) < kind.sizeof_hdr:
        raise FormatError("it is truncated: it ends inside the NIfTI header")
    header = kind(block, check=False)
    if header["magic"] != kind.single_magic:
        raise FormatError("it is the header of an Analyze or NIfTI pair", hint="save it as .nii")

    def log(level: int, message: str) -> None:
        if level >= _WARNING:
            note(f"its NIfTI header has a fault: {message}")

    header.check_fix(types.SimpleNamespace(log=log))
    if int(header["intent_code"]) in _CIFTI_INTENTS:
        raise FormatError("it is CIFTI, whose values lie on surfaces and not on a grid")
    header.set_data_offset(max(header.get_data_offset(), kind.single_vox_offset))
    return header


def _describe(header: Header, note: Note) -> ArraySpec:
    shape = tuple(map(int, header.get_data_shape()))
    if min(shape, default=0) < 1:
        raise ValueError(f"it declares the shape {shape}")
    length_unit, time_unit = map(unit_named, header.get_xyzt_units())
    affine = header.get_best_affine()
    space = Coordinates.of_affine(affine @ _TO_EDGE, length_unit)
    tags = {name: header[name].item() for name in ("sform_code", "qform_code", *_INTENT)}
    tags["nifti"] = 2 if isinstance(header, _VERSIONS[2]) else 1
    if tags["sform_code"] and tags["qform_code"]:
        # The two may lead to different worlds, such as an atlas's and the scanner's.
        between = header.get_qform() @ np.linalg.inv(affine)
        tags["sform_to_qform"] = tuple(between.ravel().tolist())
        if np.linalg.det(between) < 0:
            note("its sform and qform disagree about left and right; the sform is followed")
    time = None
    if len(shape) > 3 and 0 < (step := float(header["pixdim"][4])) < math.inf:
        time = Ruler.centred("t", step, float(np.nan_to_num(header["toffset"])), time_unit)
    dtype, names = header.get_data_dtype().newbyteorder("="), _NAMES[: len(shape)]
    axes: list[int | None] = list(range(len(shape)))
    if dtype.names:
        tags["nifti_colors"] = 1
        names = (*(None if name == "C" else name for name in names), "C")
        shape, dtype, axes = (*shape, len(dtype.names)), np.dtype(np.uint8), [*axes, None]
    elif not dtype.itemsize:
        raise FormatError(f"its type is {header.get_value_label('datatype')}, which NumPy lacks")
    coordinates = space._replace(rulers=(*space.rulers, time), tags=tuple(tags.items()))
    return ArraySpec(shape, dtype, names, coordinates=coordinates.of_axes(axes))


def _other_fields(header: Header) -> dict[str, Any]:
    """Return what `_build` needs to keep the fields that a spec has no place for."""
    return {"header": header.binaryblock.hex()}


def _color_axis(spec: ArraySpec) -> int | None:
    """Return the axis of the colours, if they came from RGB or RGBA voxels and still fit those."""
    axis = spec.axis_named("C")
    if axis is None or not (spec.coordinates and spec.coordinates.tag("nifti_colors")):
        return None
    return axis if spec.dtype == np.uint8 and spec.shape[axis] in _COLOR_TYPES else None


def _arrange(spec: ArraySpec) -> tuple[int | None, ...]:
    """Return the array's axis for each of the file's: three of space, time, and any others."""
    rank = len(spec.shape)
    if spec.coordinates and spec.coordinates.tag("nifti"):
        space = [axis for axis, ruler in enumerate(spec.rulers) if ruler and ruler.name in SPACE]
    elif {"H", "W"} <= set(spec.names or ()):
        named = map(spec.axis_named, ("W", "H", "D", SLICES, "N"))
        space = [axis for axis in named if axis is not None][: len(SPACE)]
    else:
        space = list(range(min(rank, len(SPACE))))
    others: list[int | None] = [
        axis for axis in range(rank) if axis not in (*space, _color_axis(spec))
    ]
    others.sort(key=lambda axis: axis != spec.axis_named("T"))
    if others and others[0] == spec.axis_named("C"):
        others.insert(0, None)
    return (*space, *(None,) * (len(SPACE) - len(space)), *others) if others else tuple(space)


def _build(
    spec: ArraySpec, axes: tuple[int | None, ...], others: dict[str, Any], note: Note
) -> bytes:
    """Return all that comes before the values. `others` is empty, or from `_other_fields`."""
    shape = [1 if axis is None else spec.shape[axis] for axis in axes]
    if not (0 < len(shape) <= len(_NAMES) and spec.size):
        raise ShapeError(f"NIfTI cannot hold shape {spec.shape}", hint="write a .npy file instead")
    coordinates = spec.coordinates or Coordinates(())
    version = 2 if max(shape) > np.iinfo(np.int16).max else coordinates.tag("nifti", 1)
    header = _VERSIONS[version]()
    colors = _color_axis(spec)
    try:
        header.set_data_dtype(spec.dtype if colors is None else _COLOR_TYPES[spec.shape[colors]])
    except HeaderDataError:
        raise DTypeError(f"NIfTI cannot hold {spec.dtype}", hint="choose a --dtype") from None
    header.set_data_shape(shape)
    header.set_data_offset(header.single_vox_offset)
    for name in _INTENT:
        header[name] = coordinates.tag(name, 0)
    rulers = [None if axis is None else spec.rulers[axis] for axis in axes] + [None] * 4
    is_measured = any(ruler and ruler.unit != PIXEL for ruler in rulers)
    if is_measured:
        length_unit = _set_affines(header, coordinates, rulers[:3])
        header.set_xyzt_units(_LENGTH_UNITS.get(length_unit or ""), _set_time(header, rulers[3]))
    if others:
        block = bytes.fromhex(others["header"])
        old = next(kind for kind in _VERSIONS.values() if kind.sizeof_hdr == len(block))
        _keep_fields(header, old(block, check=False), rulers, note)
    return bytes(header.binaryblock).ljust(header.single_vox_offset, b"\0")


def _keep_fields(header: Header, old: Header, rulers: list[Ruler | None], note: Note) -> None:
    """Copy the old header's fields that no ruler or tag has set, if they are still true."""
    for name in (*_DESCRIPTIONS, "dim_info", *_SLICE_TIMING):
        if name in header and name in old:
            header[name] = old[name]
    header["pixdim"][5:] = old["pixdim"][5:]
    if rulers[3] is None:  # a single volume often has its repetition time there
        header["pixdim"][4], header["toffset"] = old["pixdim"][4], old["toffset"]
        header["xyzt_units"] |= old["xyzt_units"] & _TIME_BITS
    has_same_axes = all(
        ruler and ruler.name == name
        for ruler, name in zip(rulers, SPACE[: old["dim"][0]], strict=False)
    )
    if old["dim_info"] and not has_same_axes:
        note(Loss("its dim_info names axes that have moved"))
    slices = 3 if (axis := old.get_dim_info()[2]) is None else axis + 1
    is_timed = old["slice_code"] or old["slice_duration"]
    if header["dim"][slices] != old["dim"][slices]:
        if is_timed:
            note(Loss("its slice timing does not fit another number of slices"))
        header["slice_start"] = header["slice_end"] = 0


def _set_affines(
    header: Header, coordinates: Coordinates, stored: list[Ruler | None]
) -> str | None:
    """Set the sform, the qform and the voxel's size from the rulers, and return their unit."""
    stored = [ruler if ruler and ruler.name in SPACE else None for ruler in stored]
    taken = {ruler.name for ruler in stored if ruler}
    spare = (coordinates.ruler(n) or Ruler(n, 1.0, -0.5) for n in SPACE if n not in taken)
    rulers = [ruler or next(spare) for ruler in stored]
    unit = next((ruler.unit for ruler in rulers if ruler.unit), None)
    if unit not in _LENGTH_UNITS and (millimetres := ratio(unit, "mm")):
        unit = "mm" if millimetres > 1 else "µm"
    affine = np.eye(4)
    affine[:3] = 0
    for column, ruler in enumerate(rulers):
        row, scale = SPACE.index(ruler.name), ratio(ruler.unit, unit) or 1.0
        affine[row, [column, 3]] = ruler.spacing * scale, ruler.origin * scale
    affine[:3] = coordinates.rotation() @ affine[:3]
    between = np.reshape(coordinates.tag("sform_to_qform", np.eye(4)), (4, 4))
    codes = coordinates.tag("sform_code", _ALIGNED), coordinates.tag("qform_code", _ALIGNED)
    header.set_qform(between @ affine, codes[1])
    # With no code, a reader assumes a centred grid. Say where it lies if that is not so.
    is_assumed = np.allclose(header.get_best_affine(), affine, atol=1e-4)
    header.set_sform(affine, codes[0] or (0 if is_assumed else _ALIGNED))
    return unit


def _set_time(header: Header, ruler: Ruler | None) -> str | None:
    """Set the time step, and return NIfTI's name for its unit."""
    if ruler is None:
        return None
    seconds = None if ruler.unit in _TIME_UNITS else ratio(ruler.unit, "s")
    header["pixdim"][4] = abs(ruler.spacing) * (seconds or 1)
    header["toffset"] = ruler.origin * (seconds or 1)
    return "sec" if seconds else _TIME_UNITS.get(ruler.unit or "")


def _inflated(stream: Stream) -> Stream:
    """Return what a gzip stream holds, as a pipe. Its checksum is tested at its end."""
    file: BinaryIO = cast(Any, igzip.IGzipFile)(fileobj=_Reader(stream), mode="rb")
    return Stream(file)


class _Reader:
    """A stream as the file that the library expects, with the bytes that have been peeked at."""

    def __init__(self, stream: Stream) -> None:
        self.read, self.readinto = stream.read, stream.read_into


class _GzipSink(Sink):
    """Writes a header and the values. Pieces are deflated apart, and join into one stream."""

    in_order = True

    def __init__(
        self, output: Output, spec: ArraySpec, header: bytes, options: WriteOptions
    ) -> None:
        output.check_room(spec.nbytes // (1 if options.compression == 0 else BEST_DEFLATE_RATIO))
        self._output, self._dtype, self._options = output, spec.dtype, options
        # It waits for the first values, so that a job that is refused sends nothing down a pipe.
        self._unwritten = _GZIP_HEADER + deflate(memoryview(header), options.compression)
        self._checksum, self._size = isal_zlib.crc32(header), len(header)

    def write(self, box: Box, values: Array) -> None:
        data = np.ascontiguousarray(values, self._dtype).reshape(-1).view(np.uint8).data
        pieces = dict.fromkeys(range(0, len(data), _PIECE_BYTES), b"")

        def deflate_piece(start: int) -> None:
            pieces[start] = deflate(data[start : start + _PIECE_BYTES], self._options.compression)

        for_each(deflate_piece, list(pieces), workers_for(len(data), self._options.threads))
        self._checksum, self._size = isal_zlib.crc32(data, self._checksum), self._size + len(data)
        self._send(*pieces.values())

    def finish(self) -> None:
        self._send(_LAST_BLOCK + struct.pack("<II", self._checksum, self._size % (1 << 32)))

    def _send(self, *parts: bytes) -> None:
        for part in (self._unwritten, *parts):
            self._output.write(part)
        self._unwritten = b""


def deflate(data: memoryview, level: int | None) -> bytes:
    """Return bare blocks that others may follow: zlib's at a given level, or else ISA-L's."""
    library, level = (isal_zlib, _ISAL_LEVEL) if level is None else (zlib, level)
    compressor = library.compressobj(level, wbits=-15)
    return b"".join(
        compressor.compress(part) + compressor.flush(zlib.Z_SYNC_FLUSH)
        for part in (data[:_FIRST_BLOCK], data[_FIRST_BLOCK:])
    )


class _Voxels(DecompressedSource):
    """The values as they are stored, with the first axis innermost."""

    description = "a compressed or piped NIfTI file"
    failure = _UNREADABLE

    def __init__(self, stream: Stream, offset: int, spec: ArraySpec, stored_dtype: DType) -> None:
        super().__init__(stream, offset, spec, stored_dtype)
        if stream.size is not None and stream.size < offset + spec.nbytes:
            raise self._truncated(stream.size)


@dataclass(frozen=True)
class _Rescale(Pointwise):
    """Applies `scl_slope` and `scl_inter`."""

    slope: float
    intercept: float

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=np.promote_types(spec.dtype, np.float32))

    def apply(self, values: Array, note: Note) -> Array:
        scaled: Array = np.multiply(
            values, self.slope, dtype=np.promote_types(values.dtype, np.float32)
        )
        scaled += self.intercept
        return scaled


def _has_extensions(stream: Stream, offset: int) -> bool:
    """Tell whether anything but zeros lies between the header and the values."""
    while stream.position < offset and (gap := stream.read(min(offset - stream.position, CHUNK))):
        if gap.strip(b"\0"):
            return True
    return False


class _Nifti(Format):
    def __init__(self, is_gzipped: bool) -> None:
        self._is_gzipped, self._name = is_gzipped, "nii.gz" if is_gzipped else "nii"
        self.abilities = Abilities(_HOLDS, ("compression",) if is_gzipped else (), arrays=True)

    def open(self, stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
        is_piped = stream.size is None
        with library_errors(_UNREADABLE):
            if stream.peek(len(_GZIP_MAGIC)) == _GZIP_MAGIC:
                stream = _inflated(stream)
            start = stream.position
            header = _read_header(stream, note)
            spec = _describe(header, note)
            slope, intercept = header.get_slope_inter()
            offset = start + header.get_data_offset()
            if _has_extensions(stream, offset):
                spec = spec._replace(left_out=("the NIfTI header's extensions",))
        if options.in_place:
            spec = carrying(spec, "nifti", _other_fields(header))
        # The first axis is innermost, but for the colours of a voxel, which lie side by side.
        rank = len(header.get_data_shape())
        reverse = Transpose((*reversed(range(rank)), *range(rank, len(spec.shape))))
        (stored,) = reverse.result((spec,))
        is_color = rank < len(spec.shape)
        source = _Voxels(
            stream, offset, stored, spec.dtype if is_color else header.get_data_dtype()
        )
        steps: tuple[Step, ...] = (reverse,)
        if slope is not None and (slope, intercept) != (1, 0) and not is_color:
            steps = (_Rescale(float(slope), float(intercept or 0)), reverse)
        yield Input(source, steps)
        if following := source.verify():
            if is_piped or following.startswith(_GZIP_MAGIC) or _kind_of(following):
                raise FormatError(
                    "more data follows the NIfTI volume",
                    hint="give one file at a time, or pipe .npy arrays",
                )
            note(Loss("the bytes that follow its last voxel are left out"))

    def create(self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
        options.note_idle_settings(self._name, self.abilities.settings, note)
        spec, carried = take_carried(spec, "nifti")
        axes, colors = _arrange(spec), _color_axis(spec)
        header = _build(spec, axes, carried, note)
        note_dropped(spec, "NIfTI", note, _HOLDS)
        order = tuple(axis for axis in (*reversed(axes), colors) if axis is not None)
        (stored,) = Transpose(order).result((spec,))
        if self._is_gzipped:
            return TransposedSink(_GzipSink(output, stored, header, options), spec, order)
        return TransposedSink(RawSink(output, stored, header), spec, order)

    def rearranges(self, result: ArraySpec, found: ArraySpec, options: WriteOptions) -> bool:
        from tensortool.formats.fit import has_same_planes

        return has_same_planes(result, found)


FORMATS: dict[str, Format] = {"nii": _Nifti(is_gzipped=False), "nii.gz": _Nifti(is_gzipped=True)}

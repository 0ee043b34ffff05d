"""Translating between a spec and the header of a NIfTI file, through nibabel."""

import contextlib
import math
import types
import warnings
from typing import Any

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError

from tensortool.core.axes import SLICES
from tensortool.core.coordinates import PIXEL, SPACE, Coordinates, Ruler, ratio, unit_named
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import DTypeError, FormatError, ShapeError
from tensortool.formats.format import Holds, WriteOptions
from tensortool.formats.metadata import Along, Fates
from tensortool.system.streams import Stream

# nibabel's classes have no types.
Header = Any

HOLDS = Holds.RESOLUTION | Holds.SPACING | Holds.POSITION | Holds.ORIENTATION | Holds.TIME_STEP

_VERSIONS: dict[int, Header] = {1: nibabel.Nifti1Header, 2: nibabel.Nifti2Header}
_NAMES = ("W", "H", "D", "T", "C", None, None)
_LENGTH_UNITS = {"m": "meter", "mm": "mm", "µm": "micron"}
_TIME_UNITS = {"s": "sec", "ms": "msec", "µs": "usec", "hz": "hz", "ppm": "ppm", "rads": "rads"}
_INTENT = ("intent_code", "intent_p1", "intent_p2", "intent_p3", "intent_name")
_LABEL_INTENTS = (1002, 1003)  # any labels, and those of NeuroNames
# The types whose voxels are colours, by their number of channels.
_COLOR_TYPES = {3: "RGB", 4: "RGBA"}
_DISPLAY_RANGE = ("cal_min", "cal_max")
_SLICE_TIMING = ("slice_code", "slice_start", "slice_end", "slice_duration")
_DIM_INFO = ("frequency axis", "phase axis", "slice axis")
_TIME_BITS = 0x38  # of `xyzt_units`
# The header's fields, and what `items` makes of some.
FATES = Fates(
    "nifti",
    "header field",
    changed=(
        *("sizeof_hdr", "magic", "eol_check", "dim", "datatype", "bitpix", "vox_offset", "scl_*"),
        *("pixdim", "xyzt_units", "toffset", "qform_code", "sform_code"),
        *("dim_info", "quatern_*", "qoffset_*", "srow_*"),
    ),
    carried=(
        *_INTENT,
        *_DISPLAY_RANGE,
        *_SLICE_TIMING,
        *_DIM_INFO,
        *("slices", "times"),  # each slice's place, or when it was taken
        *("steps", "spare"),  # pixdim after the axes of space, if it says anything, and if not
    ),
    private=("descrip", "aux_file", "db_name", "data_type", "unused_str"),
    stale=("extents", "session_error", "regular", "glmin", "glmax"),  # left over from Analyze
    titles={
        **dict.fromkeys(_INTENT, "its intent"),
        **dict.fromkeys(_DISPLAY_RANGE, "its display range"),
        **dict.fromkeys((*_SLICE_TIMING, "slices", "spare"), ""),
        **dict.fromkeys(_DIM_INFO, "its dim_info"),
        "times": "its slice timing",
        "steps": "its repetition time",
        "descrip": "its description",
        "extensions": "the NIfTI header's extensions",
    },
)
_CIFTI_INTENTS = range(3000, 3100)
_ALIGNED = 2  # the code of a world that is not the scanner's, and not an atlas's
_WARNING = 30  # nibabel's level for a fault that it mends by guessing
# From a voxel's centre, where NIfTI's indices are whole, to its first corner.
_TO_EDGE = np.array([[1, 0, 0, -0.5], [0, 1, 0, -0.5], [0, 0, 1, -0.5], [0, 0, 0, 1]])


def kind_of(start: bytes) -> Header | None:
    """Return nibabel's class for a header that starts with these bytes."""
    sizes = int.from_bytes(start[:4], "little"), int.from_bytes(start[:4], "big")
    return next((kind for kind in _VERSIONS.values() if kind.sizeof_hdr in sizes), None)


def read(stream: Stream, note: Note) -> Header:
    kind = kind_of(stream.peek(4))
    if kind is None:
        raise FormatError("it is gzipped, but not NIfTI", hint="unpack it first, as with gunzip")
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


def describe(header: Header, note: Note) -> ArraySpec:
    shape = tuple(map(int, header.get_data_shape()))
    if min(shape, default=0) < 1:
        raise ValueError(f"it declares the shape {shape}")
    length_unit, time_unit = map(unit_named, header.get_xyzt_units())
    affine = header.get_best_affine()
    space = Coordinates.of_affine(affine @ _TO_EDGE, length_unit)
    tags = {name: header[name].item() for name in ("sform_code", "qform_code")}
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
    coordinates = space._replace(rulers=(*space.rulers, time), tags=(*tags.items(),)).of_axes(axes)
    is_labels = int(header["intent_code"]) in _LABEL_INTENTS
    return ArraySpec(shape, dtype, names, coordinates=coordinates, is_labels=is_labels)


def items(header: Header) -> dict[str, Any]:
    """Return each field that is set, as a number or as text."""
    found = {}
    for name in header:
        value = header[name].tolist()
        if value := value.decode("latin1") if isinstance(value, bytes) else value:
            found[name] = value
    for name, axis in zip(_DIM_INFO, header.get_dim_info(), strict=True):
        if axis is not None and axis < header["dim"][0]:
            found[name] = Along((axis,), ())
    # A single volume often has its repetition time there. A ruler stands for that of a series.
    steps = header["pixdim"][4:].tolist()
    name = "spare" if {0, 1}.issuperset(steps[int(header["dim"][0] > 3) :]) else "steps"
    found[name] = (*steps, float(header["toffset"]), int(header["xyzt_units"]) & _TIME_BITS)
    if found.keys() & _SLICE_TIMING and (slices := _slices(header)):
        found["times" if found.keys() & {"slice_code", "slice_duration"} else "slices"] = slices
    return found


def _slices(header: Header) -> Along | None:
    """Return when each slice was taken or, if the header does not tell, its place among them."""
    shape, axis = header.get_data_shape(), header.get_dim_info()[2]
    if (axis := 2 if axis is None else axis) >= len(shape):
        return None
    with contextlib.suppress(HeaderDataError):
        times = tuple(time and float(time) for time in header.get_slice_times())
        if len(times) == shape[axis] and any(times):
            return Along((axis,), times)
    return Along((axis,), tuple(f"{n}/{shape[axis]}" for n in range(shape[axis])))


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


def build(spec: ArraySpec, options: WriteOptions) -> tuple[bytes, tuple[int, ...], ArraySpec]:
    """Return the header, the array's axes from the outermost on, and the spec with its losses."""
    axes, colors = _arrange(spec), _color_axis(spec)
    shape = [1 if axis is None else spec.shape[axis] for axis in axes]
    if not (0 < len(shape) <= len(_NAMES) and spec.size):
        raise ShapeError(f"NIfTI cannot hold shape {spec.shape}", hint="write a .npy file instead")
    coordinates = spec.coordinates or Coordinates(())
    version = 2 if max(shape) > np.iinfo(np.int16).max else coordinates.tag("nifti", 1)
    header = _VERSIONS[version]()
    try:
        header.set_data_dtype(spec.dtype if colors is None else _COLOR_TYPES[spec.shape[colors]])
    except HeaderDataError:
        raise DTypeError(f"NIfTI cannot hold {spec.dtype}", hint="choose a --dtype") from None
    header.set_data_shape(shape)
    header.set_data_offset(header.single_vox_offset)
    rulers = [None if axis is None else spec.rulers[axis] for axis in axes] + [None] * 4
    time = rulers[3] or (coordinates.ruler("t") if len(shape) <= 3 else None)
    if any(ruler and ruler.unit != PIXEL for ruler in rulers):
        length_unit = _set_affines(header, coordinates, rulers[:3])
        header.set_xyzt_units(_LENGTH_UNITS.get(length_unit or ""), _set_time(header, time))
    # Streams of earlier releases have the intent among the tags.
    fields = {name: value for name in _INTENT if (value := coordinates.tag(name))}
    fields |= FATES.carried(spec)
    if options.draws or spec.is_labels != (fields.get("intent_code") in _LABEL_INTENTS):
        # The intent and the display range were those of other values.
        fields = {name: fields[name] for name in fields.keys() - {*_INTENT, *_DISPLAY_RANGE}}
        fields["intent_code"] = _LABEL_INTENTS[0] if spec.is_labels and not options.draws else 0
    if steps := fields.get("steps") or fields.get("spare"):
        header["pixdim"][5:] = steps[1:4]
        if time is None and len(shape) <= len(SPACE):
            header["pixdim"][4], header["toffset"] = steps[0], steps[4]
            header["xyzt_units"] |= steps[5]
    lost = _set_fields(header, fields, axes[: len(SPACE)])
    if (line := packing(spec)) and spec.channels:
        header.set_slope_inter(*line)
        units = ["the unit of its values" for channel in spec.channels if channel.unit]
        plain = tuple(channel._replace(scale=1, offset=0, unit=None) for channel in spec.channels)
        spec = spec._replace(channels=plain).leaving_out(*units[:1])
    block = bytes(header.binaryblock).ljust(header.single_vox_offset, b"\0")
    order = tuple(axis for axis in (*reversed(axes), colors) if axis is not None)
    return block, order, spec.leaving_out(*map(FATES.title, lost))


def packing(spec: ArraySpec) -> tuple[float, float] | None:
    """Return the scale and the offset of packed values, if all channels share them."""
    packings = {(channel.scale, channel.offset) for channel in spec.channels or ()}
    return packings.pop() if len(packings) == 1 and packings.isdisjoint([(1, 0)]) else None


def _set_fields(header: Header, fields: dict[str, Any], space: tuple[int | None, ...]) -> list[str]:
    """Set the carried fields, given the array's axis for each of space. Name those that fail."""
    lost = []
    for name, value in fields.items():
        if name in header:
            header[name] = value.encode("latin1") if isinstance(value, str) else value
        elif isinstance(value, str) or (name in _DIM_INFO and value.axes[0] not in space):
            lost.append(name)  # NIfTI-2 lacks some of version 1's text
    marks = (None if name in lost else fields.get(name) for name in _DIM_INFO)
    header.set_dim_info(*(mark and space.index(mark.axes[0]) for mark in marks))
    wanted, written = fields.get("times") or fields.get("slices"), _slices(header)
    if not written or wanted != Along((space[written.axes[0]] or 0,), written.entries):
        for name in _SLICE_TIMING:
            header[name] = 0
        if "times" in fields and not _set_slice_times(header, fields["times"]):
            lost.append("times")
    return lost


def _set_slice_times(header: Header, times: object) -> bool:
    """Describe some of a volume's slices, if one of NIfTI's few patterns fits them."""
    entries = times.entries if isinstance(times, Along) else ()
    if 0 not in entries or len(set(entries) - {None}) < 2:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):  # that several patterns fit
            header.set_slice_times(entries)
    except HeaderDataError:
        return False
    return True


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
    header.set_sform(affine, codes[0])
    return unit


def _set_time(header: Header, ruler: Ruler | None) -> str | None:
    """Set the time step, and return NIfTI's name for its unit."""
    if ruler is None:
        return None
    seconds = None if ruler.unit in _TIME_UNITS else ratio(ruler.unit, "s")
    header["pixdim"][4] = abs(ruler.spacing) * (seconds or 1)
    header["toffset"] = ruler.origin * (seconds or 1)
    return "sec" if seconds else _TIME_UNITS.get(ruler.unit or "")

"""Translating between a spec and a NIfTI header, through nibabel."""

import math
import types
from typing import Any

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError

from tensortool.core import units
from tensortool.core.axes import SLICES
from tensortool.core.coordinates import PIXEL, SPACE, Coordinates, Ruler
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import DTypeError, FormatError, ShapeError
from tensortool.formats.io.stream import Stream
from tensortool.formats.meaning import Meaning

# nibabel's classes have no types.
Header = Any

HOLDS = Meaning.RESOLUTION | Meaning.SPACING | Meaning.POSITION | Meaning.ORIENTATION
HOLDS |= Meaning.TIME_STEP

_VERSIONS: dict[int, Header] = {1: nibabel.Nifti1Header, 2: nibabel.Nifti2Header}
_NAMES = ("W", "H", "D", "T", "C", None, None)
_LENGTH_UNITS = {"m": "meter", "mm": "mm", "µm": "micron"}
_TIME_UNITS = {"s": "sec", "ms": "msec", "µs": "usec", "hz": "hz", "ppm": "ppm", "rads": "rads"}
_INTENT = ("intent_code", "intent_p1", "intent_p2", "intent_p3")
# The types whose voxels are colours, by their number of channels.
_COLOR_TYPES = {3: "RGB", 4: "RGBA"}
# Fields that stay true of the result, with those that NIfTI-1 has inherited from Analyze.
_DESCRIPTIONS: tuple[str, ...] = (
    "descrip",
    "aux_file",
    "intent_name",
    "cal_min",
    "cal_max",
    "unused_str",
)
_DESCRIPTIONS += ("data_type", "db_name", "extents", "session_error", "regular", "glmin", "glmax")
_SLICE_TIMING = ("slice_code", "slice_start", "slice_end", "slice_duration")
_TIME_BITS = 0x38  # of `xyzt_units`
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


def describe(header: Header, note: Note) -> ArraySpec:
    shape = tuple(map(int, header.get_data_shape()))
    if min(shape, default=0) < 1:
        raise ValueError(f"it declares the shape {shape}")
    length_unit, time_unit = map(units.unit_named, header.get_xyzt_units())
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


def other_fields(header: Header) -> dict[str, Any]:
    """Return what `build` needs to keep the fields that a spec has no place for."""
    return {"header": header.binaryblock.hex()}


def color_axis(spec: ArraySpec) -> int | None:
    """Return the axis of the colours, if they came from RGB or RGBA voxels and still fit those."""
    axis = spec.axis_named("C")
    if axis is None or not (spec.coordinates and spec.coordinates.tag("nifti_colors")):
        return None
    return axis if spec.dtype == np.uint8 and spec.shape[axis] in _COLOR_TYPES else None


def arrange(spec: ArraySpec) -> tuple[int | None, ...]:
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
        axis for axis in range(rank) if axis not in (*space, color_axis(spec))
    ]
    others.sort(key=lambda axis: axis != spec.axis_named("T"))
    if others and others[0] == spec.axis_named("C"):
        others.insert(0, None)
    return (*space, *(None,) * (len(SPACE) - len(space)), *others) if others else tuple(space)


def build(
    spec: ArraySpec, axes: tuple[int | None, ...], others: dict[str, Any], note: Note
) -> bytes:
    """Return all that comes before the values. `others` is empty, or from `other_fields`."""
    shape = [1 if axis is None else spec.shape[axis] for axis in axes]
    if not (0 < len(shape) <= len(_NAMES) and spec.size):
        raise ShapeError(f"NIfTI cannot hold shape {spec.shape}", hint="write a .npy file instead")
    coordinates = spec.coordinates or Coordinates(())
    version = 2 if max(shape) > np.iinfo(np.int16).max else coordinates.tag("nifti", 1)
    header = _VERSIONS[version]()
    colors = color_axis(spec)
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
    if unit not in _LENGTH_UNITS and (millimetres := units.ratio(unit, "mm")):
        unit = "mm" if millimetres > 1 else "µm"
    affine = np.eye(4)
    affine[:3] = 0
    for column, ruler in enumerate(rulers):
        row, scale = SPACE.index(ruler.name), units.ratio(ruler.unit, unit) or 1.0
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
    seconds = None if ruler.unit in _TIME_UNITS else units.ratio(ruler.unit, "s")
    header["pixdim"][4] = abs(ruler.spacing) * (seconds or 1)
    header["toffset"] = ruler.origin * (seconds or 1)
    return "sec" if seconds else _TIME_UNITS.get(ruler.unit or "")

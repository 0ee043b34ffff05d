"""Write TIFF: pictures and stacks, and index maps in their exact shape."""

import io
from typing import Any

import numpy as np
import tifffile

from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.formats import lab
from tensortool.formats.images import palette
from tensortool.formats.images.picture import Encoded
from tensortool.formats.io.output import Output
from tensortool.formats.metadata import CMYK, LAB, OFFSET_LAB, PREMULTIPLIED, Metadata
from tensortool.formats.options import WriteOptions
from tensortool.formats.source import library_errors

EXACT_AXES = "tensortool_axes"  # the key, in the description, that marks an array as not a picture
_MODELS = {CMYK: ("separated", 4), LAB: ("cielab", 3), OFFSET_LAB: ("icclab", 3)}


def encode(frames: Array, metadata: Metadata, options: WriteOptions, note: Note) -> Encoded:
    color, channels = metadata.color, frames.shape[-1]
    if color == OFFSET_LAB and frames.dtype.kind == "u":  # few programs read the offset kind
        frames, color = lab.toggle_offset(frames), LAB
    plain = ("rgb", 3) if channels in (3, 4) else ("minisblack", 1)
    photometric, base = _MODELS.get(color or "", plain)
    if channels < base:
        raise ValueError(f"{color} has {base} channels, not {channels}")
    settings: dict[str, Any] = {"photometric": photometric, "iccprofile": metadata.icc_profile}
    if channels == base + 1:
        settings["extrasamples"] = ["assocalpha" if color == PREMULTIPLIED else "unassalpha"]
    if metadata.palette is not None:
        colors = palette.entries(metadata.palette, 256)[:, :3].T.astype(np.uint16) * 257
        settings |= {"photometric": "palette", "colormap": colors}
    if channels == 1:
        frames = frames[..., 0]
        settings["extrasamples"] = []  # or tifffile takes a width of 1 for the channel
        settings["metadata"] = {"axes": "Q" * (frames.ndim - 2) + "YX"}  # pages are not rows
    return _save(frames, options, planarconfig="contig", **settings)


def write(
    output: Output, array: Array, metadata: Metadata, options: WriteOptions, note: Note
) -> None:
    """Write an array with no rearranging, so that it is read back in the same shape."""
    has_samples = array.ndim > 2 and array.shape[-1] > 1 and (metadata.axes or "")[-1:] == ("C",)
    with library_errors(f"cannot encode shape {array.shape} as TIFF"):
        if array.size == 0:
            raise ValueError("it is empty")
        encoded = _save(
            array,
            options,
            photometric="minisblack" if array.ndim > 1 else None,
            planarconfig="contig" if has_samples else None,
            metadata={EXACT_AXES: metadata.axes or ()},
        )
    output.write_whole(encoded)


def _save(array: Array, options: WriteOptions, **settings: Any) -> Encoded:
    if options.compression:
        settings |= {"compression": "zlib", "compressionargs": {"level": options.compression}}
    file = io.BytesIO()
    tifffile.imwrite(file, array, software="tensortool", **settings)
    return [file.getbuffer()]

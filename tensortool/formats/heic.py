"""HEIC photographs, through libheif. They are only read."""

import threading

import numpy as np
import pillow_heif

from tensortool.core.resources import Note
from tensortool.core.spec import PREMULTIPLIED, Array, ArraySpec, Metadata
from tensortool.errors import FormatError
from tensortool.formats import iso_boxes
from tensortool.formats.fit import UINT8, UINT16
from tensortool.formats.format import Abilities, Format, ReadOptions, WriteOptions
from tensortool.formats.picture import (
    GAIN_MAP,
    OTHER_PICTURES,
    Encoded,
    Header,
    PictureFormat,
    chosen_frames,
    cicp_tags,
    partial_bits,
    picture_spec,
    tagged,
    tolerate,
)
from tensortool.system.threads import thread_count

_OPTIONS_LOCK = threading.Lock()


def header(data: bytes, options: ReadOptions, note: Note) -> Header:
    end = iso_boxes.end_of_file(data)
    if end > len(data):  # libheif would drop the metadata there without a word
        tolerate("it is truncated", "HEIC", options, note)
    shown = iso_boxes.unturned(data[:end]) if options.ignore_orientation else data[:end]
    file = _open(shown, thread_count(options.threads))
    chosen_frames(len(file), options.frame)
    image = file[file.primary_index if options.frame is None else options.frame]
    info, (width, height), bands = image.info, image.size, image.mode.partition(";")[0]
    bits, nclx = info["bit_depth"], info.get("nclx_profile")
    spec = picture_spec(1, height, width, len(bands), UINT16 if bits > 8 else UINT8)._replace(
        bits=partial_bits(bits),
        color=PREMULTIPLIED if bands.endswith("a") else None,
        icc_profile=info.get("icc_profile"),
        color_tags=nclx and cicp_tags(nclx["color_primaries"], nclx["transfer_characteristics"]),
    )
    attachments = {
        GAIN_MAP: any("gainmap" in kind for kind in info["aux"]),
        "its mattes": any("gainmap" not in kind for kind in info["aux"]),
        "a depth map": info["depth_images"],
        OTHER_PICTURES: len(file) > 1 and options.frame is None,
    }
    spec = iso_boxes.account(spec, data[:end], options)
    spec = spec.leaving_out(*(part for part, is_there in attachments.items() if is_there))
    metadata = Metadata(info["exif"], info.get("xmp"))
    picture = tagged(Header(spec, lambda: np.asarray(image)), metadata, options)
    # libheif applies the container's rotation, which the EXIF only repeats.
    return picture._replace(orientation=1, rest=lambda: data[end:], frame_count=len(file))


def _open(data: bytes, threads: int) -> pillow_heif.HeifFile:
    """Parse the headers. The library takes its threads only from a global, which is put back."""
    with _OPTIONS_LOCK:
        before, pillow_heif.options.DECODE_THREADS = pillow_heif.options.DECODE_THREADS, threads
        try:
            return pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        finally:
            pillow_heif.options.DECODE_THREADS = before


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    raise FormatError("HEIC is read, but not written")


FORMATS: dict[str, Format] = {"heic": PictureFormat("heic", Abilities(), header, encode)}

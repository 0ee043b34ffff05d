"""Preparing pictures for a model from Python: files, Pillow images and arrays."""

import functools
import io
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal, SupportsIndex, cast

import numpy as np

from tensortool.api import apply
from tensortool.api.arrays import computed, is_pillow_image, masked_array_in, unwrap
from tensortool.backends import cpu
from tensortool.backends.devices import backend_for, dtype_of, empty, gpu_steps, is_on_gpu, paste
from tensortool.core import arguments
from tensortool.core.arguments import Sizes
from tensortool.core.resources import Device, Resources
from tensortool.core.spec import CMYK, Array, ArraySpec, DTypeLike
from tensortool.errors import DTypeError, OptionError, naming_file_in_errors
from tensortool.execute.pipelines import read
from tensortool.formats.format import ReadOptions
from tensortool.formats.read import open_single
from tensortool.ops.binding import bind
from tensortool.ops.modes import Mode
from tensortool.ops.operator import Bound
from tensortool.ops.prepare import PerChannel, Prepare, check_same_row
from tensortool.plan.resize import Convention
from tensortool.steps.color import ExpandPalette
from tensortool.system.threads import for_each, thread_count

# Pillow's modes whose arrays we take as they are. It converts the others itself.
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "F", "I", "I;16", "I;16L", "I;16B", "I;16N")
# The parameters of `prepare` that it uses itself. All others are for `Prepare.of`.
_OWN = {"x", "config", "frame", "ignore_orientation", "return_placement", "device", "threads"}


def prepare(
    x: Any,
    *,
    config: str | os.PathLike[str] | None = None,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    short_side: SupportsIndex | None = None,
    long_side: SupportsIndex | None = None,
    fit: Sizes | None = None,
    shrink_only: bool = False,
    multiple_of: SupportsIndex | None = None,
    max_pixels: SupportsIndex | None = None,
    min_pixels: SupportsIndex | None = None,
    size_rule: str | None = None,
    mode: Mode | None = None,
    antialias: bool | None = None,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    resize_in_float: bool = False,
    convention: str | Convention | None = None,
    color: Literal["rgb", "bgr", "gray"] | None = None,
    crop: Sizes | None = None,
    crop_rounding: Literal["even", "down", "zero"] | None = None,
    pad: Sizes | None = None,
    pad_to_multiple: SupportsIndex | None = None,
    pad_at: Literal["center", "top-left"] | None = None,
    fill: PerChannel | Literal["mean"] | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    labels: bool = False,
    dtype: DTypeLike | None = None,
    output_layout: str | Sequence[str] | None = None,
    frame: int | None = None,
    ignore_orientation: bool | None = None,
    return_placement: bool = False,
    device: Device = "auto",
    threads: int | None = None,
) -> Any:
    """Turn a picture into a model's input, or a list of pictures into a batch.

    Args:
        x: A path, a file's bytes, an open file, a Pillow image, an array with its channels last
            or first, or a list of these. An array on a GPU gives one of its own library.
        config: A Hugging Face preprocessor_config.json, a timm config.json, or the folder with
            one. It sets the options that are not given, for that library's result.
        size: The new height and width. With no size, factor or side, nothing is resized.
        scale_factor: Instead of `size`, what to multiply the lengths by.
        short_side: Instead of `size`, the new length of the shorter side.
        long_side: The same for the longer. With `short_side`, the most that it may become.
        fit: Instead of `size`, the height and width of a box to fit in, keeping the proportions.
        shrink_only: Leave a picture that would grow as it is.
        multiple_of: Round each side to a multiple of this.
        max_pixels: Shrink in proportion to at most this many pixels.
        min_pixels: Enlarge in proportion to at least this many.
        size_rule: Whose way to work out the size, as for the command's --size-rule.
        mode: As for `interpolate`, but bilinear by default.
        antialias: By default on, if the mode and the convention can.
        align_corners: As for `interpolate`.
        recompute_scale_factor: As for `interpolate`.
        resize_in_float: Do not round the resized picture to its own type.
        convention: Whose resize to reproduce; "torch" by default. "pillow" is torchvision's for
            Pillow images, and the Pillow back end of transformers.
        color: The result's channels; "rgb" by default.
        crop: The height and width to keep of the centre, after the resize.
        crop_rounding: Half of an odd margin goes to "even" as in torchvision, "down" or "zero".
        pad: The height and width to reach by adding a border, after the crop.
        pad_to_multiple: Add a border until each side is a multiple of this.
        pad_at: Where the picture lies in its border; "center" by default.
        fill: The border's value, or one for each channel, in the picture's units; 0 by default.
            "mean" gives a border that is exactly 0 once `mean` is subtracted.
        mean: What to subtract from each channel, once that is scaled to 0..1.
        std: What to divide each by after that.
        labels: `x` is a mask: keep its values and its type, with no axis for channels.
        dtype: The result's type; float32 by default. Only floats are scaled.
        output_layout: The order of a picture's axes; "CHW" by default. "NCHW" gives a batch of
            one, and "HW" a grey picture with no axis for its channel.
        frame: The one frame to read of a file that has several.
        ignore_orientation: Do not apply the EXIF orientation of a file or a Pillow image.
        return_placement: Also return a `PicturePlacement`, or a list of them for a list, which
            takes a model's masks, points and boxes back to the picture.
        device: Where to resize: "cpu", "cuda", or "auto" for where `x` lives.
        threads: The most CPU threads to use. The result does not depend on it.
    """
    given = {**locals(), "shrink_only": shrink_only or None}
    options = {name: given[name] for name in given if name not in _OWN and given[name] is not None}
    if config is not None:
        from tensortool.ops.configs import read_config

        options |= read_config(config, options).options
        is_ignored = options.pop("ignore_orientation", None)
        ignore_orientation = is_ignored if ignore_orientation is None else ignore_orientation
    operator = Prepare.of(**options)
    if not isinstance(x, np.ndarray):
        operator.check()  # before a file is read, and blamed
    reading = ReadOptions(
        frame=arguments.optional_integer(frame, "the frame"),
        palette="keep",
        copies_values=labels,
        ignore_orientation=bool(ignore_orientation),
        values_only=True,
    )
    notes: list[str] = []
    resources = Resources(device, threads, note=notes.append)
    x = _contents(x)
    if is_batch := isinstance(x, list | tuple | Iterator):
        # In this thread and in order, since the members of an archive share one file.
        result, bounds = _batch(list(map(_contents, x)), operator.for_rows(), reading, resources)
    else:
        result, *bounds = _prepared(x, operator, reading, resources)
        if not is_on_gpu(result):
            result = np.require(result, requirements=("C", "W", "O"))
    apply.warn_of(notes)
    if not return_placement:
        return result
    from tensortool.api.placement import PicturePlacement

    placements = [PicturePlacement(**bound.placement()) for bound in bounds]
    return result, placements if is_batch else placements[0]


def _batch(
    pictures: Sequence[Any], operator: Prepare, reading: ReadOptions, resources: Resources
) -> tuple[Any, list[Bound]]:
    if not pictures:
        raise OptionError("the list of pictures is empty")
    first, bound = _prepared(pictures[0], operator, reading, resources, "picture 0")
    bounds = [bound] * len(pictures)
    spec, on_gpu = ArraySpec(tuple(first.shape), dtype_of(first)), is_on_gpu(first)
    batch: Array = empty(first, (len(pictures), *spec.shape), spec.dtype)
    paste(first, batch, (0,))

    def fill(row: int) -> None:
        picture, name = pictures[row], f"picture {row}"
        values, bounds[row] = _prepared(
            picture, operator, reading, resources._replace(threads=1), name
        )
        with naming_file_in_errors(os.fspath(picture) if _is_path(picture) else name):
            if is_on_gpu(values) != on_gpu:
                raise DTypeError("a batch's pictures must all be on the host, or all on a GPU")
            check_same_row(ArraySpec(tuple(values.shape), dtype_of(values)), spec)
        paste(values, batch, (row,))

    # A library's current stream belongs to the calling thread.
    workers = 1 if on_gpu else min(thread_count(resources.threads), len(pictures))
    for_each(fill, range(1, len(pictures)), workers)
    return batch, bounds


def _contents(x: Any) -> Any:
    """Return the bytes of an open file or a flat buffer, and anything else as it is."""
    if isinstance(x, bytearray) or (isinstance(x, memoryview) and x.ndim == 1):
        return bytes(x)
    if not hasattr(x, "read") or hasattr(x, "shape"):
        return x
    if isinstance(x, io.TextIOBase):
        raise DTypeError("the file is open as text", hint='open it with mode "rb"')
    # One that has just been written is at its end.
    if not (data := x.read()) and isinstance(x, io.IOBase) and x.seekable():
        x.seek(0)
        return x.read()
    return data


def _prepared(
    x: Any, operator: Prepare, reading: ReadOptions, resources: Resources, name: str = "the picture"
) -> tuple[Any, Bound]:
    if _is_path(x) or isinstance(x, bytes):
        name = name if isinstance(x, bytes) else os.fspath(x)
        with naming_file_in_errors(name), open_single(x, reading, resources.note) as input:
            return _run(read(input, resources), input.spec, operator, resources)
    if (masked := masked_array_in(x)) is not None and np.ma.is_masked(computed(masked)):
        raise DTypeError(
            f"{name} has masked values, and a model's input cannot have holes",
            hint="give them a value with the array's `filled`",
        )
    array, spec = _pixels(x, operator, reading) if is_pillow_image(x) else unwrap(x)
    return _run(array, spec, operator, resources)


def _run(array: Any, spec: ArraySpec, operator: Prepare, resources: Resources) -> tuple[Any, Bound]:
    if not (on_gpu := is_on_gpu(array)):
        array = np.asarray(array)
    if spec.palette is not None and not operator.copies_values:
        expand = ExpandPalette.of(spec.palette, len(array.shape))
        (array,), spec = expand.run((array,), cpu, resources), expand.describe(spec)
    bound = bind(operator, spec, apply.context_of())
    for text in bound.notes:
        resources.note(text)
    device, threads, _, note, _ = resources
    run = functools.partial(apply.run, bound.steps, device=device, threads=threads, note=note)
    if not on_gpu:
        return np.asarray(run((array,))[0]), bound
    backend_for(array, resources.device)  # to start CUDA, or say why it cannot
    return cast(Array, gpu_steps().on_views(run, array)), bound


def _pixels(image: Any, operator: Prepare, reading: ReadOptions) -> tuple[Array, ArraySpec]:
    """Return what reading a Pillow image's file would give."""
    if image.mode == "I" and image.format == "PPM":  # Pillow widens that format's 16 bits
        image = image.convert("I;16")
    elif not (operator.copies_values or image.mode in _PLAIN_MODES):
        image = image.convert("L" if operator.color == "gray" else "RGB")
    array = np.asarray(image)
    color = CMYK if image.mode == "CMYK" else None
    names = ("H", "W", "C")[: array.ndim]
    spec = ArraySpec(array.shape, array.dtype.newbyteorder("="), names, color)
    if (block := image.info.get("exif")) and not reading.ignore_orientation:
        from tensortool.formats.metadata import Exif
        from tensortool.steps.frame import upright

        for step in upright(spec, Exif(block).orientation):
            (array,), (spec,) = step.run((array,), cpu, Resources()), step.result((spec,))
    return array, spec


def _is_path(x: object) -> bool:
    return isinstance(x, str | os.PathLike)

"""`resize`, which gives an array the resize that its data calls for."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, Unpack, overload

from tensortool.api.apply import apply, context_of
from tensortool.api.arrays import HostArray, Kind, Named, is_lazy, is_pillow_image, unwrap, wrap
from tensortool.api.functions import ResizeKeywords, size_by_coordinates
from tensortool.backends.devices import is_on_gpu
from tensortool.core import arguments
from tensortool.core.arguments import Axes, Sizes
from tensortool.core.nodata import NoData
from tensortool.core.pipeline import Access, ArraySource, Input
from tensortool.core.resources import Device
from tensortool.core.spec import CMYK, LAB, PREMULTIPLIED, Array, ArraySpec, DTypeLike
from tensortool.errors import OptionError
from tensortool.ops.auto import AutoResize
from tensortool.ops.modes import Mode
from tensortool.ops.operator import AxisOptions
from tensortool.ops.resize import Resize
from tensortool.plan.resize import Convention


@overload
def resize(
    x: Kind,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode | Sequence[Mode] | None = None,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    **keywords: Unpack[ResizeKeywords],
) -> Kind: ...
@overload
def resize(
    x: HostArray,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode | Sequence[Mode] | None = None,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    **keywords: Unpack[ResizeKeywords],
) -> Array: ...
@overload
def resize(
    x: object,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode | Sequence[Mode] | None = None,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    **keywords: Unpack[ResizeKeywords],
) -> Any: ...
def resize(
    x: Any,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode | Sequence[Mode] | None = None,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    *,
    axes: Axes | None = None,
    convention: str | Convention | None = None,
    device: Device = "auto",
    threads: int | None = None,
    out: Any = None,
    spacing: float | Sequence[float | None] | None = None,
    like: Named | None = None,
    fill: float | None = None,
    short_side: SupportsIndex | None = None,
    long_side: SupportsIndex | None = None,
    fit: Sizes | None = None,
    shrink_only: bool = False,
    multiple_of: SupportsIndex | None = None,
    max_pixels: SupportsIndex | None = None,
    min_pixels: SupportsIndex | None = None,
    premultiply_alpha: bool | None = None,
    dtype: DTypeLike | None = None,
    labels: bool | None = None,
    argmax: SupportsIndex | str | None = None,
    nodata: NoData | None = None,
) -> Any:
    """Resize one to three axes of `x` as its data calls for, as the `resize` command does.

    A picture gets antialiased Lanczos, weighted by alpha, and labels get a vote. Measurements get
    the mean of what each output covers, or linear interpolation where they grow, with NaN as a
    hole. A shape such as (480, 640, 3) is read as height, width and channels.

    The arguments are those of `interpolate`. These have other defaults:

    Args:
        mode: Replaces only the filter.
        antialias: On, unless it is False.
        convention: Gives just that library's result, by default in its default mode.
        premultiply_alpha: On, unless it is False.
        labels: Whether the values are labels. By default integers are looked at, and for that
            the first chunks of a Dask array are computed.
    """
    asked = Resize.of(
        size,
        scale_factor,
        mode,
        align_corners,
        recompute_scale_factor,
        bool(antialias),
        "torch" if convention is None else convention,
        short_side,
        long_side,
        None if spacing is None and like is None else size_by_coordinates(spacing, like),
        bool(premultiply_alpha),
        dtype,
        bool(labels),
        argmax,
        fill,
        fit,
        shrink_only,
        multiple_of,
        max_pixels,
        min_pixels,
    )
    operator = AutoResize(
        asked,
        None if labels is None else bool(labels),
        None if antialias is None else bool(antialias),
        None if premultiply_alpha is None else bool(premultiply_alpha),
        is_exact=convention is not None,
        keeps_nan=isinstance(nodata, str) and nodata == "none",
    )
    return apply_by_kind(operator, x, axes, device, threads, out, nodata)


def apply_by_kind(
    operator: AutoResize,
    x: Any,
    axes: Axes | None = None,
    device: Device = "auto",
    threads: int | None = None,
    out: Any = None,
    nodata: NoData | None = None,
) -> Any:
    """Look at the values if need be, and resize them. Only a `Named` array gives a `Named` one."""
    operator.check()
    source = _with_colors(x) if is_pillow_image(x) else x
    array, spec = unwrap(source)
    if operator.needs_values(spec):
        operator, _ = operator.for_input(_as_input(array, spec), AxisOptions(), lambda *_: None)
    context = context_of(arguments.axis_list(axes), operator.resize.dtype)
    (result,) = apply(operator, source, context, device, threads, out, nodata)
    return result.array if isinstance(result, Named) and not isinstance(x, Named) else result


def _as_input(array: Any, spec: ArraySpec) -> Input:
    if is_on_gpu(array):
        raise OptionError(
            "the values of an array on a GPU are not looked at, to tell whether they are labels",
            hint="pass labels=True or labels=False",
        )
    source = ArraySource(array, spec)
    if is_lazy(array):
        source.access, source.chunks = Access.CHUNKED, array.chunksize
    return Input(source)


def _with_colors(image: Any) -> Any:
    """Return a Pillow image's pixels, with its axes, its palette and its colour model."""
    if image.mode == "PA":
        image = image.convert("RGBA")
    array, spec = unwrap(image)
    models = {"CMYK": CMYK, "LAB": LAB, "RGBa": PREMULTIPLIED, "La": PREMULTIPLIED}
    spec = spec._replace(names=("H", "W", "C")[: array.ndim], color=models.get(image.mode))
    if image.mode == "P":
        image = image.copy()
        image.apply_transparency()
        spec = spec._replace(palette=bytes(image.getpalette("RGBA")))
    return wrap(array, spec)

"""Resizing from Python."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, Unpack, overload

from tensortool.api import arrays
from tensortool.api.named import HostArray, Kind, Named, apply
from tensortool.core.arguments import Axes, Sizes
from tensortool.core.nodata import NoData
from tensortool.core.resources import Device
from tensortool.core.spec import Array, DTypeLike
from tensortool.errors import OptionError, OptionTypeError
from tensortool.ops.modes import MODES, Mode
from tensortool.ops.operator import Operator
from tensortool.ops.pitfalls import is_pillow_image, warn_of_channels_last, warn_of_palette
from tensortool.ops.resize import Resize
from tensortool.plan.resize import Convention


class _Keywords(arrays.Keywords, total=False):
    convention: str | Convention
    out: Any
    spacing: float | Sequence[float] | None
    like: Named | None
    fill: float | None
    short_side: SupportsIndex | None
    long_side: SupportsIndex | None
    premultiply_alpha: bool
    labels: bool
    argmax: SupportsIndex | str | None
    nodata: NoData | None


@overload
def interpolate(
    x: Kind,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    **keywords: Unpack[_Keywords],
) -> Kind: ...
@overload
def interpolate(
    x: HostArray,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    **keywords: Unpack[_Keywords],
) -> Array: ...
@overload
def interpolate(
    x: object,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    **keywords: Unpack[_Keywords],
) -> Any: ...
def interpolate(
    x: Any,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    axes: Axes | None = None,
    convention: str | Convention = "torch",
    device: Device = "auto",
    threads: int | None = None,
    out: Any = None,
    spacing: float | Sequence[float] | None = None,
    like: Named | None = None,
    fill: float | None = None,
    short_side: SupportsIndex | None = None,
    long_side: SupportsIndex | None = None,
    premultiply_alpha: bool = False,
    dtype: DTypeLike | None = None,
    labels: bool = False,
    argmax: SupportsIndex | str | None = None,
    nodata: NoData | None = None,
) -> Any:
    """Resize one to three axes of `x`, as `torch.nn.functional.interpolate` does.

    Args:
        x: An array, a `Named` array, a Pillow image, or anything that `numpy.asarray` takes.
        size: The new length of every axis, or of each; `None` as an entry keeps that axis.
        scale_factor: Instead of `size`, what to multiply the lengths by; they are rounded down.
        mode: nearest, nearest-exact, linear, bilinear, trilinear, cubic, bicubic, area,
            average or lanczos.
        align_corners: Line up the centres of the corner samples, not their outer edges.
        recompute_scale_factor: Space the samples by the rounded size, not by `scale_factor`.
        antialias: Widen the filter when shrinking, so that every sample counts.
        axes: The axes to resize, by number or name. By default those named D, H, W or L,
            or else the last ones.
        convention: Whose arithmetic to reproduce: "torch", "torch-float", "pillow", "pillow-11",
            "opencv", "onnx", "onnxruntime", "tensorflow", "tensorflow-1", "scipy" or "skimage".
            Or an `Onnx` or `OnnxRuntime` object that holds the attributes of a Resize node.
            If that has a mode, it replaces "nearest".
        device: "cpu", "cuda", or "auto" for where `x` lives.
        threads: The most CPU threads to use. The result does not depend on it.
        out: An array of the result's shape and type to write into.
        spacing: Instead of `size`, the new distance between the samples of an array that `load`
            gave, in its own unit.
        like: Instead of `size`, another such array, onto whose grid to resample.
        fill: The value where that grid lies beyond `x`, if `x` has no no-data value. By default 0.
        short_side: Instead of `size`, the new length of the shortest of the axes; the others
            keep their proportion.
        long_side: The same for the longest. With `short_side`, the most that it may become.
        premultiply_alpha: Weight colours by the last channel of the axis named C.
        dtype: The result's type. The work is done in one that holds it and that of `x`.
        labels: Take the values as labels: the one with the most weight under the filter wins.
        argmax: An axis of class scores, to replace with the index of the first maximum.
        nodata: The value that marks holes, which are kept out of their neighbours. By default
            that of a loaded file, which "none" turns off. A masked array's mask marks them too.
    """
    if not isinstance(mode, str) or mode not in MODES:
        raise OptionError(f"there is no mode {mode!r}", hint=f"use one of {', '.join(MODES)}")
    resize = Resize.of(
        size,
        scale_factor,
        # PyTorch's default is a mode, so it has to give way to that of an ONNX node.
        None if mode == "nearest" else mode,
        align_corners,
        recompute_scale_factor,
        antialias,
        convention,
        axes,
        short_side,
        premultiply_alpha,
        dtype,
        labels,
        long_side,
        argmax,
    )
    if axes is None and resize.axis_count in (None, 2) and resize.own_axes is None:
        if is_pillow_image(x):
            resize = resize._replace(axes=(0, 1))
        else:
            warn_of_channels_last(x)
    if is_pillow_image(x) and not resize.copies_values:
        warn_of_palette(x)
    operator: Operator = resize
    if spacing is not None or like is not None or fill is not None:
        from tensortool.ops.grids import Regrid

        if not isinstance(like, Named | None):
            raise OptionTypeError(
                f"`like` is what tensortool.load gives, not {type(like).__name__}"
            )
        operator = Regrid.of(resize, spacing, like is not None, fill)._replace(
            like=None if like is None else like._spec
        )
    return apply(operator, x, resize.dtype, device, threads, out, nodata)[0]

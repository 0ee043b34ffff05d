"""Whatever is written reads back right, in tensortool and in the field's own library.

What a format cannot hold may be refused instead, cleanly and with nothing left behind.
"""

import random
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image, PngImagePlugin

import tensortool as tt
from tests.formats import readers
from tests.formats.files import assert_same, noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # notes

ROUNDS = 40
INTEGERS = [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]
NUMBERS = [*INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
TYPES = ["bool", *NUMBERS]
SIDES, CHANNELS = [1, 1, 2, 3, 4], [1, 2, 3, 4, 5]
STILLS = ["HW", "HWC", "CHW"]
PICTURES = [*STILLS, "NHW", "NHWC", "NCHW"]
STACKS = [*STILLS, "ZHW", "THW", "ZHWC", "TZHW", "ZCHW", "CZHW", "TZCHW", "TCZHW", "TZHWC"]
VOLUMES = ["WH", "WHD", "DHW", "HWC", "WHDT", "WHDTC"]


def named(array, names, folder):
    return tt.Named(array, names)


def from_geotiff(array, names, folder):
    bands = aligned(array, names, "CHW")
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500, 0, -30, 900)}
    with rasterio.open(folder / "in.tif", "w", dtype=array.dtype, **shape, **place) as raster:
        raster.write(bands)
    return tt.load(folder / "in.tif")


def from_imagej(array, names, folder):
    """Cut the array out of a larger stack, whose own axes are in no doubt."""
    order = [name for name in "TZCHW" if name in names]
    stack = aligned(array, names, order)
    axes = "".join(order).replace("HW", "YX")
    tifffile.imwrite(folder / "in.tif", np.pad(stack, (0, 4)), imagej=True, metadata={"axes": axes})
    return tt.load(folder / "in.tif", slice=dict(zip(order, map(slice, stack.shape), strict=True)))


class Format(NamedTuple):
    """A row of the manual's table of what each format holds, and how to try it."""

    suffix: str
    read: Callable
    types: list
    channels: list = CHANNELS
    layouts: list = PICTURES
    has_frames: bool = True
    source: Callable = named
    quality: int | None = None
    tolerance: int = 0


BYTES, WORDS = ["uint8"], ["uint8", "uint16"]
NO_HALF = [name for name in NUMBERS if name != "float16"]
OME_TYPES = [name for name in NO_HALF if "int64" not in name]
FORMATS = {
    "npy": Format(".npy", readers.with_numpy, TYPES),
    "npz": Format(".npz", readers.with_numpy, TYPES),
    "zarr": Format(".zarr", readers.with_zarr, TYPES),
    "ome-zarr": Format(".ome.zarr", readers.with_ome_zarr, TYPES, layouts=STACKS),
    **{
        name: Format(f".{name}", readers.with_nibabel, NO_HALF, layouts=VOLUMES)
        for name in ("nii", "nii.gz")
    },
    "tiff": Format(".tif", readers.with_tifffile, NUMBERS),
    "ome-tiff": Format(".ome.tif", readers.with_tifffile, OME_TYPES, layouts=STACKS),
    "geotiff": Format(".tif", readers.with_rasterio, NO_HALF, layouts=STILLS, source=from_geotiff),
    "imagej": Format(
        ".tif", readers.with_tifffile, [*WORDS, "float32"], layouts=STACKS, source=from_imagej
    ),
    "png": Format(".png", readers.with_pillow_or_opencv, WORDS, [1, 2, 3, 4]),
    "jpeg": Format(
        ".jpg", readers.with_pillow, BYTES, [1, 3], has_frames=False, quality=100, tolerance=4
    ),
    "webp": Format(".webp", readers.with_pillow, BYTES, [3, 4]),
    "avif": Format(".avif", readers.with_pillow, BYTES, [1, 3, 4], quality=100, tolerance=8),
    "gif": Format(".gif", readers.with_pillow, BYTES, [1, 3, 4]),
    "bmp": Format(".bmp", readers.with_opencv, BYTES, [1, 3, 4], has_frames=False),
    **{
        name: Format(
            f".{name}",
            readers.with_gdal_or_pillow,
            [*WORDS, "int8", "int16"],
            [1, 2, 3, 4],
            has_frames=False,
        )
        for name in ("jp2", "j2k")
    },
    **{
        name: Format(f".{name}", readers.with_opencv, types, channels, has_frames=False)
        for name, types, channels in [
            ("pnm", WORDS, [1, 3]),
            ("pgm", WORDS, [1]),
            ("ppm", WORDS, [3]),
            ("pbm", BYTES, [1]),
            ("pfm", ["float32"], [1, 3]),
        ]
    },
    "exr": Format(".exr", readers.with_openexr, ["float16", "float32", "uint32"], has_frames=False),
}


def aligned(array, names, wanted):
    """Give an array the wanted axes. Only those of length 1 may come or go."""
    if not any(names or ()):
        return array
    lengths = {name: n for name, n in zip(names, array.shape, strict=True) if n > 1}
    assert len(lengths) == array.squeeze().ndim, f"axes {names} repeat a name"
    assert set(lengths) <= set(wanted), f"axes {lengths} are not {wanted}"
    order = [list(lengths).index(name) for name in wanted if name in lengths]
    return array.squeeze().transpose(order).reshape([lengths.get(name, 1) for name in wanted])


def as_rgba(pixels):
    if pixels.shape[-1] in (1, 3):
        pixels = np.concatenate(
            [pixels, np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)], -1
        )
    return pixels[..., [0, 0, 0, 1]] if pixels.shape[-1] == 2 else pixels


def assert_reads_back(path, format, array, names):
    ours = tt.load(path, palette="expand")
    for reader, found in {
        "tensortool": (ours.array, ours.names),
        "the field": format.read(path),
    }.items():
        actual, expected = aligned(*found, names if format.channels is CHANNELS else "NHWC"), array
        if array.dtype == bool and actual.dtype != bool:
            expected = array * np.uint8(255)
        if format.channels is not CHANNELS:  # grey may become colour, and gain or lose opaque alpha
            expected = aligned(expected, names, "NHWC")
            if actual.shape[-1] != expected.shape[-1]:
                actual, expected = as_rgba(actual), as_rgba(expected)
        if format.suffix == ".gif" and actual.shape[-1] == 4:  # what is transparent has no colour
            actual, expected = (each * (each[..., 3:] > 0) for each in (actual, expected))
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), reader
        is_lossy = format.tolerance and (format.suffix != ".avif" or len(expected) > 1)
        if is_lossy:  # AVIF is, only as an animation
            assert np.abs(actual.astype(int) - expected).max() <= format.tolerance, reader
        else:
            np.testing.assert_array_equal(actual, expected, reader)


def is_saved(path, x, format, must, **options):
    path.parent.mkdir()
    try:
        tt.save(path, x, quality=format.quality, **options)
    except tt.TensorToolError as error:
        if must or "unexpected" in str(error):
            raise
        assert not list(path.parent.iterdir())
        return False
    return True


def values_for(format, lengths, dtype, chance):
    shape, names = tuple(lengths.values()), "".join(lengths)
    array = noise(shape, "uint8" if dtype == "bool" else dtype, chance.getrandbits(32))
    if dtype == "bool":
        return array > 127
    if array.dtype.kind == "c":
        array.imag = array.real[::-1]
    if "N" in names and chance.random() < 0.2:  # a film that stands still
        array[1:] = array[0]
    if dtype == "uint8" and format.suffix == ".pbm":
        array[...] = np.where(array > 127, 255, 0)
    if dtype == "uint8" and format.suffix == ".gif" and lengths.get("C") in (2, 4):
        alpha = np.moveaxis(array, names.index("C"), 0)[-1]
        alpha[...] = np.where(alpha > 63, 255, 0)
    return array


def check_all(cases, check):
    """Run every case, so that a failure lists all that went wrong."""
    failures = []
    for number, case in enumerate(cases):
        try:
            check(str(number), *case)
        except Exception as error:
            failures.append(
                f"{case!a:.100}: {type(error).__name__}: {' '.join(str(error).split())!a:.250}"
            )
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", FORMATS)
def test_awkward_shapes_and_types(name, tmp_path):
    format, chance = FORMATS[name], random.Random(name)

    def draw():
        may_stray = format.source is named and chance.random() < 0.2
        layout, dtype = (
            chance.choice(format.layouts),
            chance.choice(TYPES if may_stray else format.types),
        )
        return {axis: chance.choice(CHANNELS if axis == "C" else SIDES) for axis in layout}, dtype

    def check(number, lengths, dtype):
        array, names = values_for(format, lengths, dtype, chance), "".join(lengths)
        is_held = dtype in format.types and lengths.get("C", 1) in format.channels
        is_held &= format.has_frames or lengths.get("N", 1) == 1
        path = tmp_path / number / f"out{format.suffix}"
        x = format.source(array, names, tmp_path)
        if is_saved(path, x, format, is_held, compression=chance.choice([None, None, 0, 9])):
            assert_reads_back(path, format, array, names)

    check_all([draw() for _ in range(ROUNDS)], check)


TEXTS = {
    "markup": """a<b>&amp;"c" 'd' ]]> \\n {e} 100% #f=g,h;""",
    "foreign": "µé 核 \U0001f52c",
    "long": "long" * 20_000,
    "lines": "a\nimages=9\r\nb\tc",
    "controls": "a\x01\x1b[2J\x7f\x85b",
    "null": "a\0b",
    "surrogate": "a\ud800b\udcff\uffff",
}
LATER = "ω1", "ω2"  # EXR sorts channels by name, and these come after every text
PIXELS = noise((3, 5, 6))


def ome_zarr_with(folder, labels=("a", *LATER), unit="micrometer"):
    """JSON can hold any text at all, so it is the way in."""
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": unit} for name in "yx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 2, 2]}]}
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    ome["omero"] = {"channels": [{"label": each} for each in labels]}
    group = zarr.create_group(folder / "in.zarr", attributes={"ome": ome}, overwrite=True)
    group.create_array("0", data=np.resize(PIXELS, (len(labels), 5, 6)))
    return folder / "in.zarr"


def with_channel_name(text, folder):
    return ome_zarr_with(folder, labels=(text, *LATER))


def with_unit(text, folder):
    return ome_zarr_with(folder, unit=text)


def with_axis_name(text, folder):
    zarr.create_array(folder / "in.zarr", data=PIXELS, dimension_names=[text, "y", "x"])
    return folder / "in.zarr"


def with_band_name(text, folder):
    from_geotiff(PIXELS, "CHW", folder)
    with rasterio.open(folder / "in.tif", "r+") as raster:
        raster.descriptions = raster.units = (text.encode(errors="replace").decode(), *LATER)
    return folder / "in.tif"


def with_imagej_label(text, folder):
    metadata = {"axes": "CYX", "Labels": [text.encode(errors="replace").decode(), *LATER]}
    tifffile.imwrite(folder / "in.tif", PIXELS, imagej=True, metadata=metadata)
    return folder / "in.tif"


def with_comment(text, folder):
    chunks, content = PngImagePlugin.PngInfo(), text.encode(errors="surrogatepass")
    chunks.add(b"iTXt", b"Comment\0\0\0\0\0" + content)
    chunks.add(b"tEXt", content[:79].replace(b"\0", b"") + b"\0as a keyword")
    Image.fromarray(np.moveaxis(PIXELS, 0, -1)).save(folder / "in.png", pnginfo=chunks)
    return folder / "in.png"


# For each source of text, the outputs to try. Where the manual says that one keeps the text, there
# is a function that finds it.
OUTPUTS = {
    with_channel_name: {
        "ome-tiff": readers.ome_channel_name,
        "ome-zarr": readers.ome_zarr_channel_name,
        **dict.fromkeys(["npy", "nii", "exr"]),
    },
    with_unit: dict.fromkeys(["ome-zarr", "ome-tiff", "nii"]),
    with_axis_name: {"zarr": readers.zarr_axis_name, "npz": None},
    with_band_name: {
        "geotiff": readers.band_name,
        "ome-zarr": readers.ome_zarr_channel_name,
        **dict.fromkeys(["ome-tiff", "exr"]),
    },
    with_imagej_label: {"imagej": readers.imagej_label},
    with_comment: {
        "png": readers.png_comment,
        "exr": readers.exr_comment,
        **dict.fromkeys(["jpeg", "tiff", "gif"]),
    },
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
@pytest.mark.parametrize("source", OUTPUTS)
def test_awkward_text(source, text, tmp_path):
    """Printable text is kept. Any other may be changed or left out, but harms nothing else."""
    x = tt.load(source(text, tmp_path), keep_metadata=True)
    names = "HWC" if x.names[-1] == "C" else "CHW"

    def check(number, name, find):
        format = FORMATS[name]
        path = tmp_path / number / f"out{format.suffix}"
        dtype = "uint8" if "uint8" in format.types else format.types[0]
        if is_saved(path, x, format, must=text.isprintable() and len(text) < 100, dtype=dtype):
            expected = aligned(PIXELS, "CHW", names).astype(dtype)
            if source is with_axis_name:
                assert_same(tt.load(path).array, expected)
                assert_same(format.read(path)[0], expected)
            else:
                assert_reads_back(path, format, expected, names)
            if find and text.isprintable():
                assert find(path) == text

    check_all(OUTPUTS[source].items(), check)


def test_awkward_text_crosses_a_pipe(tmp_path):
    """Only a real pipe gets the `.npy` comment, so all the texts that it has room for share one."""
    labels = [text for text in TEXTS.values() if len(text) < 100]
    path = ome_zarr_with(tmp_path, labels, unit=TEXTS["markup"] + TEXTS["controls"])
    command = [sys.executable, "-m", "tensortool", "upsample", path, "--scale-factor=1", "-o", "-"]
    (tmp_path / "piped.npy").write_bytes(subprocess.check_output(command))
    tt.save(tmp_path / "out.ome.zarr", tt.load(tmp_path / "piped.npy"))
    assert_same(np.load(tmp_path / "piped.npy"), tt.load(path).array)
    assert readers.ome_zarr_channel_name(tmp_path / "out.ome.zarr") == labels[0]

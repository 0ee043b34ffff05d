"""Small valid files of every format, with as many of its optional parts as will fit."""

import gzip
import subprocess
import sys

import imagecodecs
import nibabel
import numpy as np
import OpenEXR
import rasterio
import safetensors.numpy
import tifffile
import zarr
from PIL import Image, ImageCms, PngImagePlugin
from rasterio.control import GroundControlPoint

from tests.formats import mutations

GREY = (np.arange(48, dtype=np.uint8) * 5).reshape(6, 8)
RGB = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
RGBA = np.dstack([RGB, GREY])
STACK = np.stack([GREY + step for step in range(4)]).reshape(2, 2, 6, 8)
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><d tiff:Orientation="6" tiff:ImageWidth="8"/></x:xmpmeta>'
)

# The mutations that know a format, by its last suffix. Any file also gets `of_bytes`.
MUTATIONS = {
    ".npy": mutations.of_npy_header,
    ".safetensors": mutations.of_safetensors_header,
    ".gz": mutations.of_gzip,
    ".json": mutations.of_json,
    ".zarray": mutations.of_json,
    ".zattrs": mutations.of_json,
    ".png": mutations.of_png_chunk,
    ".jpg": mutations.of_jpeg_segment,
    ".tif": mutations.of_tiff_tag,
    ".pnm": mutations.of_text,
}


def write_all(folder):
    for write in (_pictures, _portable_maps, _exrs, _tiffs, _geotiffs, _niftis, _zarrs, _arrays):
        write(folder)


def _pictures(folder):
    exif = Image.Exif()
    exif.update({0x112: 6, 0x11A: 72.0, 0x11B: 72.0, 0x128: 2, 0x13B: "Ann"})
    exif[0x8769] = {0x9003: "2020:01:02 03:04:05", 0xA002: 8, 0xA003: 6}
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    profile[24:36] = bytes(12)  # the time at which it was made
    tags = {"exif": exif.tobytes(), "xmp": XMP, "dpi": (72, 96)}
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Title", "plain")
    chunks.add_text("Comment", "packed", zip=True)
    chunks.add_itxt("XML:com.adobe.xmp", XMP.decode())
    chunks.add(b"gAMA", (45455).to_bytes(4))
    chunks.add(b"cHRM", np.array([31, 33, 64, 33, 30, 60, 15, 6], ">u4").tobytes())
    chunks.add(b"cICP", b"\x09\x10\0\1")
    grey, rgb, rgba = map(Image.fromarray, (GREY, RGB, RGBA))
    film = {"save_all": True, "append_images": [rgb.rotate(180)], "duration": [40, 70], "loop": 2}
    for name, picture, settings in [
        ("tagged.png", rgba, tags | {"pnginfo": chunks}),
        ("palette.png", rgb.quantize(4), {"transparency": 1, "icc_profile": bytes(profile)}),
        ("film.png", rgb, film),
        ("tagged.jpg", rgb, tags | {"comment": "words", "optimize": True}),
        ("progressive.jpg", grey, {"progressive": True, "restart_marker_blocks": 1}),
        ("cmyk.jpg", rgb.convert("CMYK"), {"optimize": True}),
        ("two.jpg", rgb, film | {"format": "MPO", "icc_profile": bytes(profile)}),
        ("still.gif", rgb.quantize(4), {"transparency": 1, "comment": "words"}),
        ("film.gif", rgb.quantize(4), film | {"append_images": [rgb.rotate(180).quantize(4)]}),
        ("tagged.webp", rgba, tags),
        ("film.webp", rgb, film | {"lossless": True}),
        ("tagged.avif", rgba, tags | {"max_threads": 1}),
        ("film.avif", rgb, film | {"max_threads": 1}),
        ("rgb.bmp", rgb, {}),
        ("palette.bmp", rgb.quantize(4), {}),
        ("rgba.jp2", rgba, {}),
        ("grey.j2k", grey, {}),
        ("fax.tif", grey.convert("1"), {"compression": "group4"}),
        ("tagged.tif", rgb, {"tiffinfo": {274: 6, 315: "Ann", 700: XMP}, "dpi": (72, 96)}),
    ]:
        picture.save(folder / name, **settings)
    deep = imagecodecs.avif_encode(RGB.astype(np.uint16) * 4, bitspersample=10, numthreads=1)
    (folder / "deep.avif").write_bytes(deep)


def _portable_maps(folder):
    for name, data in {
        "plain-bits.pnm": b"P1\n# words\n3 2\n0 1 0\n1 0 1\n",
        "plain-grey.pnm": b"P2 3 2 1023\n0 1 2 3 4 1023\n",
        "bits.pnm": b"P4\n3 2\n\x40\xa0",
        "two.pnm": b"P6\n2 1\n255\nabcdef" * 2,
        "float.pfm": b"Pf\n2 1\n-1.0\n" + bytes(8),
    }.items():
        (folder / name).write_bytes(data)


def _exrs(folder):
    tiles = OpenEXR.TileDescription()
    tiles.xSize = tiles.ySize = 4
    tagged = {"owner": "Ann", "xDensity": 72.0, "preview": OpenEXR.PreviewImage(2, 1)}
    tagged["chromaticities"] = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.31, 0.33)
    for name, header, channels in [
        ("plain.exr", {"compression": OpenEXR.NO_COMPRESSION}, {"Y": GREY[:2].astype("f2")}),
        ("tagged.exr", tagged, {"RGB": RGB.astype("f2")}),
        ("tiled.exr", {"type": OpenEXR.tiledimage, "tiles": tiles}, {"a.Z": GREY.astype("f4")}),
    ]:
        OpenEXR.File(header, channels).write(str(folder / name))


def _tiffs(folder):
    ome = {"axes": "ZCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0}
    ome |= {"Channel": {"Name": ["a", "b"]}, "Plane": {"PositionX": [1.0] * 4}, "UUID": "0"}
    imagej = {"axes": "TCYX", "unit": "um", "finterval": 2.0, "Labels": list("abcd")}
    grey, colors = {"photometric": "minisblack"}, np.tile(np.arange(256, dtype="u2") * 257, (3, 1))
    for name, array, settings in [
        ("strips.tif", RGB, {"rowsperstrip": 2, "compression": "lzw", "predictor": True}),
        ("tiles.tif", RGBA, {"tile": (16, 16), "compression": "zlib", "bigtiff": True}),
        ("planes.tif", STACK[0], grey | {"planarconfig": "separate", "byteorder": ">"}),
        ("pages.tif", STACK[0], grey | {"metadata": None}),
        ("shaped.tif", STACK, grey | {"metadata": {"axes": "TZYX"}}),
        ("palette.tif", GREY, {"colormap": colors}),
        ("jpeg.tif", RGB, {"compression": "jpeg"}),
        ("stack.ome.tif", STACK, grey | {"metadata": ome}),
        ("imagej.tif", STACK, {"imagej": True, "resolution": (2, 2), "metadata": imagej}),
    ]:
        tifffile.imwrite(folder / name, array, **settings)


def _geotiffs(folder):
    points = [GroundControlPoint(y, x, 10 + x, 50 - y) for y, x in [(0, 0), (0, 8), (6, 0)]]
    common = {"width": 8, "height": 6, "count": 2, "dtype": "uint8", "crs": "EPSG:32633"}
    for name, settings in {
        "north.tif": {"transform": rasterio.Affine(30, 0, 500, 0, -30, 900), "nodata": 5},
        "masked.tif": {"transform": rasterio.Affine(30, 4, 500, 4, -30, 900)},
        "points.tif": {"gcps": points},
    }.items():
        with rasterio.open(folder / name, "w", **common, **settings) as raster:
            raster.write(STACK[0])
            raster.descriptions, raster.scales, raster.units = ("a", "b"), (2, 3), ("m", "K")
            if name == "masked.tif":
                raster.write_mask(GREY > 50)


def _niftis(folder):
    for name, kind in {"one.nii": nibabel.Nifti1Image, "two.nii": nibabel.Nifti2Image}.items():
        image = kind(STACK[..., :2, :2], np.diag([2.0, -3, 4, 1]))
        image.header.set_xyzt_units("mm", "sec")
        if name == "two.nii":
            image.set_qform(image.affine, 1)
            image.set_sform(None, 0)
            image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"words"))
        image.to_filename(folder / name)
    (folder / "one.nii.gz").write_bytes(gzip.compress((folder / "one.nii").read_bytes(), mtime=0))


def _zarrs(folder):
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    changes = [{"type": kind, kind: [1, 0.5, 0.5]} for kind in ("scale", "translation")]
    image = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": changes}]}
    ome = {"multiscales": [image], "omero": {"channels": [{"label": "a"}, {"label": "b"}]}}
    for version, names, attributes in [(2, None, ome), (3, list("cyx"), {"ome": ome})]:
        zarr.create_array(
            folder / f"v{version}.zarr",
            data=STACK[0],
            zarr_format=version,
            dimension_names=names,
            attributes={"nodata": 5, "_ARRAY_DIMENSIONS": list("cyx")},
        )
        group = zarr.create_group(
            folder / f"v{version}.ome.zarr", zarr_format=version, attributes=attributes
        )
        group.create_array("0", data=STACK[0])


def _arrays(folder):
    np.save(folder / "plain.npy", np.asfortranarray(GREY, ">u2"))
    np.savez(folder / "plain.npz", a=GREY)
    np.savez_compressed(folder / "packed.npz", a=GREY)
    safetensors.numpy.save_file({"a": GREY}, folder / "plain.safetensors", {"format": "np"})
    # Only a pipe gets the comment that holds names, coordinates and channels.
    command = [sys.executable, "-m", "tensortool", "upsample", folder / "north.tif"]
    piped = subprocess.run([*command, "--size", "3", "-o", "-"], capture_output=True, check=True)
    (folder / "piped.npy").write_bytes(piped.stdout)

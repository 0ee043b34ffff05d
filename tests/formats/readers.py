"""Reading files with each field's own library. A reader gives the values and their axes' names."""

from xml.etree import ElementTree

import cv2
import nibabel
import numpy as np
import OpenEXR
import rasterio
import tifffile
import zarr
from PIL import Image, ImageSequence


def with_numpy(path):
    if path.suffix == ".npy":
        return np.load(path), None
    with np.load(path) as archive:
        (array,) = archive.values()
    return array, None


def with_zarr(path):
    return zarr.open_array(path, mode="r")[...], None


def with_ome_zarr(path):
    group = zarr.open_group(path, mode="r")
    (image,) = group.attrs["ome"]["multiscales"]
    names = [axis["name"].upper().replace("Y", "H").replace("X", "W") for axis in image["axes"]]
    return group[image["datasets"][0]["path"]][...], names


def with_nibabel(path):
    array = np.asarray(nibabel.load(path, mmap=False).dataobj)
    return array, "WHDTC"[: array.ndim]


def with_tifffile(path):
    with tifffile.TiffFile(path) as tiff:
        (series,) = tiff.series
        array, axes = series.asarray(), series.axes
    return array, axes.translate(str.maketrans("YXSQI", "HWCNN"))


def with_rasterio(path):
    with rasterio.open(path) as raster:
        return raster.read(), "CHW"


def with_gdal_or_pillow(path):
    """GDAL clips JPEG 2000's signed bytes at 0. Pillow gives them 128 higher."""
    data = path.read_bytes()
    if data[data.index(b"\xff\x4f\xff\x51") + 42] != 0x87:  # Ssiz: signed, 8 bits
        return with_rasterio(path)
    with Image.open(path) as image:
        return (np.atleast_3d(image) - np.uint8(128)).view(np.int8), "HWC"


def with_pillow(path):
    with Image.open(path) as image:
        frames = [np.asarray(frame.convert("RGBA")) for frame in ImageSequence.Iterator(image)]
    return np.stack(frames), "NHWC"


def with_opencv(path):
    is_read, frames = cv2.imreadmulti(str(path), flags=cv2.IMREAD_UNCHANGED)
    assert is_read
    array = np.stack([np.atleast_3d(frame) for frame in frames])
    return (array[..., [2, 1, 0, 3][: array.shape[-1]]] if array.shape[-1] > 2 else array), "NHWC"


def with_pillow_or_opencv(path):
    """Pillow reads colour in PNG at 8 bits only."""
    return (with_opencv if path.read_bytes()[24] == 16 else with_pillow)(path)


def with_openexr(path):
    channels = OpenEXR.File(str(path), separate_channels=True).channels()
    order = sorted(channels, key=lambda name: ("YRGBA".find(name) % 6, name))
    return np.stack([channels[name].pixels for name in order]), "CHW"


def ome_channel_name(path):
    return ElementTree.fromstring(tifffile.tiffcomment(path)).find(".//{*}Channel").get("Name")


def ome_zarr_channel_name(path):
    return zarr.open_group(path, mode="r").attrs["ome"]["omero"]["channels"][0]["label"]


def zarr_axis_name(path):
    return zarr.open_array(path, mode="r").metadata.dimension_names[0]


def band_name(path):
    with rasterio.open(path) as raster:
        return raster.descriptions[0]


def imagej_label(path):
    with tifffile.TiffFile(path) as tiff:
        return tiff.imagej_metadata["Labels"][0]


def png_comment(path):
    with Image.open(path) as image:
        return image.text["Comment"]


def exr_comment(path):
    return OpenEXR.File(str(path)).header()["Comment"]

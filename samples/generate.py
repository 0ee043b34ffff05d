"""Draw the sample inputs from formulas: `python samples/generate.py`, with the `test` extra.

No sample is made with tensortool, so each is a file as another program writes it.
"""

from pathlib import Path

import nibabel
import numpy as np
import rasterio
import safetensors.numpy
from PIL import Image

FOLDER = Path(__file__).parent
HEIGHT, WIDTH, OVERSAMPLING = 240, 320, 4
HORIZON = 0.52  # lengths are in picture widths, with y pointing down
SKY, SUN, MOUNTAIN, LAKE, FOREST, BALLOON = range(6)
LABEL_COLORS = ["#1d2440", "#ffc53d", "#8e6fd8", "#2f9fe0", "#3fb873", "#f0524d"]
# Parts of the picture that stand for a data set: left, top, right and bottom.
PHOTOS = {
    "lake/dusk": (0, 60, 320, 240),
    "lake/shore": (0, 80, 130, 240),
    "sky/balloon": (30, 0, 250, 150),
}
NO_DATA = -32768


def rgb(code):
    return np.array(list(bytes.fromhex(code[1:])), float)


def ramp(position, *codes):
    """Blend evenly spaced colours as `position` runs from 0 to 1."""
    stops = np.linspace(0, 1, len(codes))
    channels = np.transpose([rgb(code) for code in codes])
    return np.stack([np.interp(position, stops, channel) for channel in channels], axis=-1)


def ridge(x, seed):
    """A jagged skyline: random heights, finer and lower at each octave."""
    random = np.random.default_rng(seed)
    counts = [6, 13, 29, 61, 127]
    return sum(np.interp(x, np.linspace(0, 1, n), random.uniform(-1, 1, n)) * 6 / n for n in counts)


class Canvas:
    """Colours and labels, painted together."""

    def __init__(self):
        rows, columns = np.mgrid[: HEIGHT * OVERSAMPLING, : WIDTH * OVERSAMPLING]
        self.y, self.x = rows / (WIDTH * OVERSAMPLING), columns / (WIDTH * OVERSAMPLING)
        self.colors = np.zeros((*rows.shape, 3))
        self.labels = np.full(rows.shape, SKY, np.uint8)

    def paint(self, where, color, label):
        self.colors = np.where(where[..., None], color, self.colors)
        self.labels[where] = label


def paint_sky(canvas):
    sky = ramp(canvas.y / HORIZON, "#1b2a6b", "#6a4c9c", "#e9738b", "#ffb86b", "#ffe3a3")
    distance = np.hypot(canvas.x - 0.66, canvas.y - 0.31)
    glow = 0.8 * np.exp(-distance / 0.13)[..., None]
    canvas.colors = sky + glow * (rgb("#ffe9b0") - sky)
    canvas.paint(distance < 0.055, rgb("#fff8dc"), SUN)


def paint_mountains(canvas):
    ranges = [(0.37, 0.05, "#a8638f", "#f3a58c"), (0.43, 0.04, "#64437f", "#b9708e")]
    for seed, (level, relief, peak, foot) in enumerate(
        [*ranges, (0.485, 0.02, "#2f2a5e", "#4d3a72")]
    ):
        depth = canvas.y - level - relief * ridge(canvas.x[0], seed + 3)
        canvas.paint(depth > 0, ramp(depth / 0.13, peak, foot), MOUNTAIN)


def paint_lake(canvas):
    depth = np.maximum(canvas.y - HORIZON, 0)
    ripple = 0.05 * depth * np.sin(75 / (depth + 0.3) + 3 * np.sin(9 * canvas.x))
    height, width = canvas.labels.shape
    rows = ((HORIZON - 1.35 * depth + 0.6 * ripple) * width).astype(int).clip(0, height - 1)
    columns = ((canvas.x + ripple) * width).astype(int).clip(0, width - 1)
    canvas.paint(depth > 0, canvas.colors[rows, columns] * (0.9, 0.76, 0.6) + rgb("#0c1836"), LAKE)


def paint_forest(canvas):
    x, y, dark = canvas.x, canvas.y, rgb("#10182e")
    canvas.paint(y > 0.66 + 0.6 * x**2 + 0.004 * ridge(x[0], 1), dark, FOREST)
    for center, top in [(0.03, 0.45), (0.1, 0.4), (0.17, 0.5), (0.23, 0.57), (0.29, 0.63)]:
        below = y - top
        boughs = 0.15 * below + 0.011 * (below / 0.022 % 1)
        canvas.paint((below > 0) & (abs(x - center) < boughs), dark, FOREST)


def paint_balloon(canvas):
    across, down = (canvas.x - 0.31) / 0.066, (canvas.y - 0.14) / 0.066
    dome = np.sqrt(np.maximum(1 - down**2, 0))
    half_width = np.where(down < 0.6, dome, 0.8 - 0.75 * (down - 0.6)) * (down < 1.36)
    side = np.clip(across / np.maximum(half_width, 1e-6), -1, 1)
    is_red = np.round(np.arcsin(side) * 2.6) % 2 == 0
    cloth = np.where(is_red[..., None], rgb("#f0443c"), rgb("#fff1d6"))
    ropes = (abs(abs(across) - 0.2 + 0.25 * (down - 1.36)) < 0.015) & (abs(down - 1.48) < 0.14)
    basket = (abs(across) < 0.16) & (abs(down - 1.71) < 0.12)
    canvas.paint(ropes | basket, rgb("#3a2233"), BALLOON)
    canvas.paint(abs(across) < half_width, cloth * (0.82 + 0.18 * side[..., None]), BALLOON)


def block_means(image, size):
    height, width, channels = image.shape
    return image.reshape(height // size, size, width // size, size, channels).mean(axis=(1, 3))


def feature_map(picture):
    """Eight rectified edge responses at a stride of 8, as N,C,H,W, like a network's first layer."""
    down, across = np.gradient(picture.mean(axis=-1) / 255)
    angles = np.arange(8) * np.pi / 4
    responses = np.maximum(down[..., None] * np.sin(angles) + across[..., None] * np.cos(angles), 0)
    features = block_means(responses, 8).transpose(2, 0, 1)[None]
    return np.ascontiguousarray(features / features.max(), np.float32)


def attention():
    """The weights of 14 by 14 patches, in one row, with peaks on the balloon and the sun."""
    y, x = np.mgrid[:14, :14]
    balloon, sun = np.hypot(y - 2.4, x - 3.8), np.hypot(y - 5.3, x - 8.7)
    weights = np.exp(-(balloon**2) / 3) + 0.7 * np.exp(-(sun**2) / 1.5)
    return (weights / weights.sum()).astype(np.float32).ravel()


def position_embeddings():
    """A class token, then 14 by 14 tokens of 16 channels: waves along the rows and the columns."""
    angles = np.indices((14, 14)).reshape(2, -1).T[..., None] / 2 ** np.arange(4)
    tokens = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(196, 16)
    return np.vstack([np.zeros(16), tokens])[None].astype(np.float32)


def model_input(image):
    """Resize, crop and normalise as torchvision does, to 1,3,64,64."""
    pixels = np.asarray(image.resize((96, 72), Image.Resampling.BICUBIC))[4:68, 16:80]
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    return np.ascontiguousarray(((pixels / np.float32(255) - mean) / std).transpose(2, 0, 1)[None])


def chest():
    """A chest phantom in Hounsfield units, and the label of each voxel's tissue, both as D,H,W."""
    z, y, x = np.ogrid[-1:1:24j, -1:1:64j, -1:1:64j]
    mirrored = abs(x)
    body = np.hypot(x / 0.92, y / 0.68) + 0 * z
    rib_bands = np.sin(11 * z + 4 * y) > 0
    tissues = [  # each is a distance that is 1 at its surface, and a density
        (body, -90),
        (body / 0.9, 45),
        (np.where(rib_bands, abs(body - 0.8) / 0.035, 9), 650),
        (np.hypot(np.hypot((mirrored - 0.37) / 0.28, y / 0.42), z / 1.3), -820),
        (np.hypot(np.hypot((x - 0.08) / 0.24, (y + 0.14) / 0.22), (z - 0.2) / 0.7), 180),
        (np.hypot(x, y - 0.38) / 0.11, 800),
        (np.hypot(np.hypot(x + 0.42, y - 0.1), z / 2) / 0.06, 60),
    ]
    volume, labels = np.full(body.shape, -1000.0), np.zeros(body.shape, np.uint8)
    for label, (distance, density) in enumerate(tissues, 1):
        volume += np.clip((1 - distance) * 14 + 0.5, 0, 1) * (density - volume)
        labels[np.broadcast_to(distance < 1, body.shape)] = label
    noise = np.random.default_rng(0).normal(0, 8, volume.shape)
    return np.rint(volume + noise).astype(np.int16), labels


def island():
    """Heights in metres, with no data at sea and in a few voids of the survey."""
    random = np.random.default_rng(8)
    y, x = np.ogrid[-1:1:180j, -1:1:240j]
    heights = 900 * (0.8 - np.hypot(x, y))
    for count in (5, 11, 23, 47):
        bumps = Image.fromarray(random.normal(0, 600 / count, (count, count)).astype(np.float32))
        heights += np.asarray(bumps.resize((240, 180), Image.Resampling.BICUBIC))
    for center_y, center_x in random.uniform(-0.4, 0.4, (5, 2)):
        heights[np.hypot(y - center_y, x - center_x) < 0.05] = 0
    return np.where(heights > 0, np.ceil(heights), NO_DATA).astype(np.int16)


def save_pictures():
    canvas = Canvas()
    for paint in (paint_sky, paint_mountains, paint_lake, paint_forest, paint_balloon):
        paint(canvas)
    picture = np.rint(block_means(canvas.colors, OVERSAMPLING)).astype(np.uint8)
    image = Image.fromarray(picture)
    image.save(FOLDER / "picture.png", optimize=True)
    centers = slice(OVERSAMPLING // 2, None, OVERSAMPLING)
    mask = Image.fromarray(canvas.labels[centers, centers])
    mask.putpalette(bytes.fromhex("".join(code[1:] for code in LABEL_COLORS)))
    mask.save(FOLDER / "mask.png")
    for name, box in PHOTOS.items():
        for whole, path in ((image, f"photos/{name}.jpg"), (mask, f"masks/{name}.png")):
            (FOLDER / path).parent.mkdir(parents=True, exist_ok=True)
            whole.crop(box).save(FOLDER / path, quality=90)
    image.resize((117, 88)).save(FOLDER / "thumbnail.png", optimize=True)
    np.save(FOLDER / "pixel_values.npy", model_input(image))
    np.save(FOLDER / "features.npy", feature_map(picture))
    shares = block_means(np.eye(len(LABEL_COLORS))[np.asarray(mask)], 8)
    np.save(FOLDER / "scores.npy", np.ascontiguousarray(shares.transpose(2, 0, 1), np.float32))


def save_scan():
    volume, labels = chest()
    np.save(FOLDER / "volume.npy", volume)
    affine = nibabel.affines.from_matvec(np.diag([-2.5, -2.5, 5]), [78.75, 78.75, -57.5])
    for name, voxels in (("ct", volume), ("organs", labels)):
        scan = nibabel.Nifti1Image(voxels.T, affine)
        scan.header.set_xyzt_units("mm")
        scan.to_filename(FOLDER / f"{name}.nii.gz")


def save_raster():
    heights = island()
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)}
    storage = {"dtype": "int16", "nodata": NO_DATA, "compress": "deflate", "predictor": 2}
    size = *heights.shape[::-1], 1
    with rasterio.open(FOLDER / "dem.tif", "w", "GTiff", *size, **place, **storage) as raster:
        raster.write(heights, 1)


def main():
    save_pictures()
    save_scan()
    save_raster()
    np.save(FOLDER / "attention.npy", attention())
    safetensors.numpy.save_file({"pos_embed": position_embeddings()}, FOLDER / "model.safetensors")


if __name__ == "__main__":
    main()

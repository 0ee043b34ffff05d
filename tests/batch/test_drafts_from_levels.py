"""--draft starts from a stored level, and gives the size and the grid that it gives without."""

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from rasterio.enums import Resampling

import tensortool as tt

pytestmark = pytest.mark.usefixtures("cli")
SHAPE = (403, 605)
# Level n holds the ramp plus n times this, so that a result tells where it came from.
MARK = 10_000


def ramp(shape, steps, shifts=(0, 0)):
    """Each sample holds the place of its centre on the finest level."""
    y, x = ((np.arange(n) + 0.5) * s + t for n, s, t in zip(shape, steps, shifts, strict=True))
    return (y[:, None] + 2 * x).astype(np.float32)


def spanning_levels():
    for level in range(4):
        shape = [-(-n >> level) for n in SHAPE]
        yield ramp(shape, np.divide(SHAPE, shape)) + level * MARK


def save_geotiff(name="in.tif", **profile):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)}
    finest, *overviews = spanning_levels()
    with rasterio.open(
        name, "w", "GTiff", *SHAPE[::-1], 1, dtype="float32", tiled=True, **place, **profile
    ) as file:
        file.write(finest, 1)
        file.build_overviews([2, 4, 8], Resampling.nearest)
    for number, values in enumerate(overviews):
        with rasterio.open(name, "r+", overview_level=number) as file:
            file.write(values, 1)
    return name


def save_ome_tiff():
    finest, *levels = (np.stack([each, each]) for each in spanning_levels())
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter("in.ome.tif") as file:
        file.write(finest, subifds=len(levels), tile=(64, 64), metadata=metadata)
        for values in levels:
            file.write(values, subfiletype=1, tile=(64, 64))
    return "in.ome.tif"


def save_slide():
    description = "Aperio Image Library\n605x403|MPP = 0.5"
    with tifffile.TiffWriter("in.svs") as file:
        for values in spanning_levels():
            file.write(values, tile=(64, 64), description=description, metadata=None)
    return "in.svs"


def save_ome_zarr(is_strided=False, scale=2):
    """Its levels drop an odd last sample. Strided ones also begin before the finest does."""
    group, datasets = zarr.open_group("in.zarr", mode="w"), []
    for level in range(4):
        step = 1 << level
        shift = (1 - step) / 2 if is_strided else 0
        shape = [-(-n >> level) if is_strided else n >> level for n in SHAPE]
        values = ramp(shape, (step, step), (shift, shift)) + level * MARK
        group.create_array(f"s{level}", data=values, chunks=(64, 64))
        changes = [
            {"type": "scale", "scale": [scale**level] * 2},
            {"type": "translation", "translation": [shift + step / 2] * 2},
        ]
        datasets.append({"path": f"s{level}", "coordinateTransformations": changes})
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    group.attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}
    return "in.zarr"


def save_strided_ome_zarr():
    return save_ome_zarr(is_strided=True)


def level_used(cli, line):
    """Check a drafted result against the exact one, and tell which level it was made from."""
    suffix = ".zarr" if "in.zarr" in line else ".tif"
    drafted = cli(f"{line} --draft -o draft{suffix}")
    assert (drafted.status, cli(f"{line} -o exact{suffix}").status) == (0, 0), drafted.stderr
    draft, exact = tt.load(f"draft{suffix}"), tt.load(f"exact{suffix}")
    assert draft.array.shape == exact.array.shape
    assert draft.spacing[-2:] == pytest.approx(exact.spacing[-2:], rel=1e-9)
    assert draft.origin[-2:] == pytest.approx(exact.origin[-2:], rel=1e-9, abs=1e-9)
    assert exact.array.max() < MARK
    level = int(draft.array.max() // MARK)
    errors = draft.array - level * MARK - exact.array
    assert np.abs(errors).max() < 2 * 2**level
    # A level that was misplaced by one sample of the finest would be off by 1 or 2 on average.
    assert abs(errors[..., 1:-1, 1:-1].mean()) < 0.2
    return level


@pytest.mark.parametrize(
    ("words", "level"),
    [
        ("resize --long-side 40", 3),
        ("resize --scale-factor 1/4 --max-memory 400K", 2),
        ("resize --size 150,40", 1),
        ("resize --scale-factor 0.7", 0),
        ("upsample --scale-factor 0.15 --mode bilinear", 2),
    ],
)
@pytest.mark.parametrize(
    "save", [save_geotiff, save_ome_tiff, save_slide, save_ome_zarr, save_strided_ome_zarr]
)
def test_the_coarsest_level_that_is_fine_enough_is_used(cli, save, words, level):
    assert level_used(cli, f"{words} {save()}") == level


def test_a_spacing_and_another_grid_start_from_a_level(cli):
    save_geotiff()
    assert level_used(cli, "resize in.tif --spacing 45") == 2
    cli("resize in.tif --slice H=100:300,W=50:450 --spacing 90 -o grid.tif")
    assert level_used(cli, "resize in.tif --like grid.tif") == 3


def test_levels_that_do_not_lie_on_the_image_are_passed_over(cli):
    assert level_used(cli, f"resize {save_ome_zarr(scale=1)} --long-side 40") == 0


def test_no_data_that_an_option_declares_holds_on_a_level(cli):
    save_geotiff()
    with rasterio.open("in.tif", "r+", overview_level=2) as file:
        file.write(np.where(np.indices(file.shape).sum(0) % 2, -1, 5).astype(np.float32), 1)
    assert cli("resize in.tif --long-side 30 --nodata=-1 --draft -o out.tif").status == 0
    np.testing.assert_allclose(tifffile.imread("out.tif"), 5, rtol=1e-6)


def test_labels_that_a_file_does_not_declare_are_read_whole(cli):
    tifffile.imwrite("in.tif", np.ones((64, 64), np.uint8), metadata=None)
    tifffile.imwrite(
        "in.tif", np.zeros((32, 32), np.uint8), subfiletype=1, append="force", metadata=None
    )
    result = cli("resize in.tif --size 8 --labels --draft -o out.npy")
    assert "no effect" in result.stderr
    assert np.load("out.npy").all()
    cli("resize in.tif --size 8 --no-labels --draft -o out.npy")
    assert not np.load("out.npy").any()


def test_prepare_starts_from_a_level(cli):
    rgb = np.full((256, 256, 3), 10, np.uint8)
    with tifffile.TiffWriter("in.tif") as file:
        file.write(rgb, metadata=None)
        file.write(rgb[::4, ::4] + 10, subfiletype=1, metadata=None)
    assert cli("prepare in.tif --size 32 --dtype uint8 --draft -o out.npy").status == 0
    assert (np.load("out.npy") == 20).all()

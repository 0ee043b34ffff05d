"""GeoTIFFs are made and read back by GDAL."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC

import tensortool as tt
from tests.science.rasters import NORTH_UP, create

ROTATED = NORTH_UP @ Affine.rotation(20)
# Each resize of 12 x 16, and the step and offset of its columns and of its rows.
RESIZES = {
    "--size 5,7": ((16 / 7, 9 / 14), (12 / 5, 7 / 10)),
    "--scale-factor 0.3": ((1 / 0.3, 0.7 / 0.6),) * 2,
    "--size 5,7 --align-corners": ((15 / 6, 0), (11 / 4, 0)),
}

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def moved(transform, columns, rows):
    (sx, tx), (sy, ty) = columns, rows
    return transform @ Affine(sx, 0, tx + (1 - sx) / 2, 0, sy, ty + (1 - sy) / 2)


@pytest.mark.parametrize("kind", ["Area", "Point"])
@pytest.mark.parametrize("transform", [NORTH_UP, ROTATED])
@pytest.mark.parametrize("resize", RESIZES)
def test_a_result_lies_where_the_input_lay(cli, resize, transform, kind):
    with create("a.tif", transform=transform, nodata=-9999) as file:
        file.update_tags(AREA_OR_POINT=kind)
    result = cli(f"upsample a.tif {resize} --mode bilinear -o b.tif")
    assert (result.status, result.stderr) == (0, "")
    with rasterio.open("b.tif") as file:
        assert file.transform.almost_equals(moved(transform, *RESIZES[resize]), 1e-7)
        assert (file.crs, file.nodata, file.tags()["AREA_OR_POINT"]) == ("EPSG:32633", -9999, kind)


@pytest.mark.parametrize(
    "convention",
    [
        "torch",
        "pillow",
        "opencv",
        "onnx",
        "onnxruntime",
        "tensorflow",
        "tensorflow-1",
        "scipy",
        "skimage",
        "torch-float",
    ],
)
@pytest.mark.parametrize("size", ["--size 17,23", "--scale-factor 1.3"])
def test_every_convention_tells_where_its_outputs_lie(cli, convention, size):
    create("a.tif", np.broadcast_to(np.arange(16, dtype="f4"), (1, 12, 16))).close()
    assert (
        cli(f"upsample a.tif {size} --mode bilinear --convention {convention} -o b.tif").status == 0
    )
    with rasterio.open("b.tif") as file:
        columns = (np.array(file.xy([0] * 12, range(4, 16))[0]) - 500000) / 30 - 0.5
        np.testing.assert_allclose(file.read(1)[5, 4:16], columns, atol=1e-4)


def test_a_pool_of_a_slice(cli):
    create("a.tif", nodata=-1).close()
    cli("adaptive-maxpool a.tif --slice H=10:2:-2,W=4: --output-size 2,3 -o b.tif")
    with rasterio.open("b.tif") as file:
        assert file.transform.almost_equals(moved(NORTH_UP, (4, 5.5), (-4, 9)))


def test_control_points_and_a_camera_model_follow(cli):
    points = [GroundControlPoint(r, c, 10 + c, 50 - r) for r, c in [(0, 0), (12, 4), (6, 16)]]
    one = [1.0] + [0.0] * 19
    rpc = RPC(0, 1, 50, 1, one, one, 5.5, 6, 10, 1, one, one, 7.5, 8)
    create("a.tif", transform=None, crs="EPSG:4326", gcps=points, rpcs=rpc).close()
    cli("upsample a.tif --size 6,4 -o b.tif")
    with rasterio.open("b.tif") as file:
        assert [(p.row, p.col, p.x) for p in file.gcps[0]] == [(0, 0, 10), (6, 1, 14), (3, 4, 26)]
        model = file.rpcs
        assert (model.line_off, model.line_scale, model.samp_off, model.samp_scale) == (
            2.5,
            3,
            1.5,
            2,
        )
    assert "needs coordinates" in cli("upsample a.tif --spacing 1 -o c.tif").stderr


def test_bands_keep_their_meaning_but_not_their_statistics(cli):
    with create("a.tif", np.ones((4, 12, 16), "u2"), photometric="rgb") as file:
        file.scales, file.offsets = (1, 2, 3, 0.5), (0, 0, 0, -1)
        file.set_band_description(4, "near <infrared> µ")
        file.update_tags(1, STATISTICS_MEAN=1)
    cli("upsample a.tif --scale-factor 2 -o b.tif")
    cli("upsample a.tif --scale-factor 2 --slice C=3 -o c.tif")
    with rasterio.open("b.tif") as file, rasterio.open("c.tif") as last:
        assert file.colorinterp[::3] == (ColorInterp.red, ColorInterp.undefined)
        assert (file.scales, file.offsets) == ((1, 2, 3, 0.5), (0, 0, 0, -1))
        assert not file.tags(1)
        assert (last.descriptions, last.scales) == (("near <infrared> µ",), (0.5,))


def test_a_palette_and_two_bit_classes(cli):
    classes = np.arange(192, dtype="u1").reshape(1, 12, 16) % 4
    create("a.tif", classes, nbits=2).close()
    np.testing.assert_array_equal(tt.load("a.tif"), classes[0])
    with create("b.tif", classes, photometric="palette") as file:
        file.write_colormap(1, {1: (9, 8, 7, 255)})
    cli("upsample b.tif --scale-factor 2 -o c.tif")
    with rasterio.open("c.tif") as file:
        assert (file.colormap(1)[1], file.res) == ((9, 8, 7, 255), (15, 15))


def test_a_colour_table_that_was_added_to_a_grey_band(cli):
    with create("a.tif", np.tile(np.uint8([1, 7]).repeat(8), (1, 12, 1))) as file:
        file.write_colormap(1, {1: (9, 8, 7, 255)})
    for mode in ("nearest", "bicubic"):
        cli(f"upsample a.tif --scale-factor 2 --mode {mode} -o b.tif")
        with rasterio.open("b.tif") as file:
            assert (file.colormap(1)[1], set(file.read().flat)) == ((9, 8, 7, 255), {1, 7})
    cli("upsample a.tif --scale-factor 2 --mode bilinear --palette expand -o c.tif")
    assert tifffile.imread("c.tif")[0, 0].tolist() == [9, 8, 7]


def test_normalized_values_lose_their_scale(cli):
    with create("a.tif", np.ones((1, 12, 16), "u2")) as file:
        file.scales, file.offsets, file.descriptions = [0.1], [5], ["heat"]
    cli("upsample a.tif --size 8 --normalize 0,2 -o b.tif")
    with rasterio.open("b.tif") as file:
        assert (file.scales, file.offsets, file.descriptions) == ((1,), (0,), ("heat",))


@pytest.mark.parametrize(
    ("hole", "profile"),
    [
        (np.nan, {"compress": "lerc"}),
        (np.nan, {"compress": "lerc_deflate", "tiled": True, "blockxsize": 32, "blockysize": 32}),
        (-3.4e38, {"sparse_ok": True, "blockysize": 4, "nodata": -3.4e38}),
    ],
)
def test_holes_that_are_not_stored(tmp_path, hole, profile):
    values = np.ones((1, 12, 16), "f4")
    values[:, :4] = hole
    create(tmp_path / "a.tif", values, **profile).close()
    np.testing.assert_array_equal(tt.load(tmp_path / "a.tif"), values[0])


def create_masked(path):
    """Five columns are masked, and the last two are a valid 0."""
    values = np.full((3, 12, 16), 200, "u1")
    values[..., :5], values[..., -2:] = 7, 0
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), create(path, values) as file:
        file.write_mask(values[0] != 7)


@pytest.mark.parametrize("dtype", [None, "uint8", "int16", "float32"])
def test_a_mask_is_resized_and_keeps_its_pixels_out(cli, dtype):
    create_masked("a.tif")
    option = f"--dtype {dtype}" if dtype else ""
    assert cli(f"upsample a.tif --size 6,8 --mode area {option} -o b.tif").stderr == ""
    with rasterio.open("b.tif") as file:
        assert (file.dtypes[0], file.nodata) == (dtype or "uint8", None)
        assert file.dataset_mask()[0].tolist() == [0] * 2 + [255] * 6
        assert file.read(1)[0].tolist() == [0] * 2 + [200] * 5 + [0]


@pytest.mark.parametrize("job", ["upsample -o b.npy", "prepare --no-antialias -o b.tif"])
def test_a_mask_that_is_left_out_is_noted(cli, job):
    create_masked("a.tif")
    assert "left out of the output: its mask" in cli(f"{job} a.tif --size 6,8").stderr


def test_info_and_compare_pass_over_masked_pixels(cli):
    create_masked("a.tif")
    (row,) = json.loads(cli("info a.tif --slice W=:14 --json").stdout)
    assert [row[key] for key in ("dtype", "nodata", "min", "max")] == ["uint8", None, 200, 200]
    assert row["nodata_count"] == 3 * 12 * 5
    assert b"mask" in cli("info a.tif --preview").stdout
    cli("upsample a.tif --scale-factor 1 -o b.tif")  # which has zeros under its mask
    report = json.loads(cli("compare a.tif b.tif --json").stdout)
    assert (report["same"], report["a"]["dtype"], report["psnr_peak"]) == (True, "uint8", 255)
    assert cli("compare a.tif b.tif --nodata none").status == 1


def test_a_mask_is_loaded_and_saved_as_that_of_a_masked_array(cli):
    create_masked("a.tif")
    x = tt.load("a.tif")
    assert (x.array.dtype, x.array[0, :, 0].tolist()) == ("u1", [None] * 5 + [200] * 9 + [0] * 2)
    assert tt.flatten(x).array.count() == x.array.count()
    tt.save("b.tif", tt.interpolate(x, (6, 8), mode="area"))
    cli("upsample a.tif --size 6,8 --mode area -o c.tif")
    assert Path("b.tif").read_bytes() == Path("c.tif").read_bytes()
    assert tt.load("a.tif", nodata="none").array[0, 0, 0] == 7
    with pytest.warns(UserWarning, match="left out of the output: its mask"):
        tt.save("b.npy", x)


def test_a_mask_adds_to_the_holes_of_a_no_data_value(cli):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), create("a.tif", nodata=17) as file:
        file.write_mask(np.eye(12, 16, dtype=bool))
    assert cli("upsample a.tif --scale-factor 1 -o b.tif").stderr == ""
    with rasterio.open("b.tif") as file:
        assert file.read(1, masked=True).compressed().tolist() == [0, *range(34, 192, 17)]


def test_a_mask_that_cannot_be_applied_is_noted_and_never_blended(cli):
    bands = np.ones((1, 12, 16), "u1")
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), create("a.tif", bands) as file:
        file.write_colormap(1, {1: (9, 8, 7, 255)})
        file.write_mask(np.eye(12, 16, dtype=bool))
    assert "masked pixels count as data" in cli("info a.tif").stderr
    blend = "upsample a.tif --size 6,8 --mode bilinear --palette expand -o b.tif"
    result = cli(blend)
    assert (result.status != 0, "would be blended in" in result.stderr) == (True, True)
    assert cli(f"{blend} --nodata none").status == 0
    blend = "resize a.tif --size 6,8 --no-labels -o c.tif"
    assert "would be blended in" in cli(blend).stderr
    assert cli(f"{blend} --nodata none").status == cli("resize a.tif --size 6 -o d.tif").status == 0


def test_a_mask_reaches_every_format_that_can_mark_holes(cli):
    create_masked("a.tif")
    job, holes = "upsample a.tif --size 6,8 --mode area", [True] * 2 + [False] * 6
    for output in ("b.png", "b.zarr", "b.npy --dtype float32", "c.png --slice C=0"):
        assert "mask" not in cli(f"{job} -o {output}").stderr
    assert tt.load("b.png").array[0, 1:3].tolist() == [[0] * 4, [200] * 3 + [255]]
    assert (tt.load("c.png").array[0, :, 1] == 0).tolist() == holes
    assert json.loads(cli("info b.zarr --json").stdout)[0]["nodata_count"] == 3 * 6 * 2
    assert np.isnan(np.load("b.npy")[0, :, 0]).tolist() == holes
    assert "its mask" in cli(f"{job} -o c.npy").stderr
    assert (np.load("c.npy").dtype, np.load("c.npy")[0, :3, 0].tolist()) == ("u1", [0, 0, 200])


def test_the_masks_of_a_stack_are_noted(cli):
    with tifffile.TiffWriter("a.tif") as file:
        for _ in range(2):
            file.write(np.ones((6, 8), "u1"), metadata=None)
            file.write(np.eye(6, 8, dtype=bool), photometric="mask", subfiletype=4, metadata=None)
    assert "left out of the output: its mask" in cli("upsample a.tif --size 3 -o b.npy").stderr


def test_a_heat_map_is_transparent_under_a_mask(cli):
    create_masked("a.tif")
    job = "upsample a.tif --slice C=0 --scale-factor 1 --colormap gray -o b.npy"
    assert "least value" not in cli(job).stderr
    assert np.load("b.npy")[0, [0, 5, 15]].tolist() == [[0] * 4, [200] * 3 + [255], [0, 0, 0, 255]]


def test_overviews_are_levels(cli):
    with create("a.tif") as file:
        file.build_overviews([2, 4])
    assert (tt.load("a.tif").shape, tt.load("a.tif", key="2").spacing) == ((12, 16), (120, 120))
    assert "--key takes 0 to 2" in cli("info a.tif --key 3").stderr


@pytest.mark.parametrize("memory", ["1G", "256K"])
@pytest.mark.parametrize(("kind", "dtype"), [("lzw", "i2"), ("zstd", "f4"), ("packbits", "u1")])
def test_compression_is_kept(cli, kind, dtype, memory):
    values = (np.arange(90000).reshape(1, 300, 300) % 99).astype(dtype)
    create("a.tif", values, compress=kind, predictor=3 if dtype == "f4" else 2).close()
    cli(f"upsample a.tif --scale-factor 1 --max-memory {memory} -o b.tif")
    cli("upsample a.tif --scale-factor 1 --compression 0 -o c.tif")
    with rasterio.open("b.tif") as kept, rasterio.open("c.tif") as plain:
        assert (kept.compression.name, plain.compression, kept.transform) == (kind, None, NORTH_UP)
        np.testing.assert_array_equal(kept.read(), values)


def test_like_fills_what_lies_beyond(cli):
    create("a.tif").close()
    grid = NORTH_UP @ Affine.translation(-1.75, 2) @ Affine.scale(0.5, 1)
    create("grid.tif", np.zeros((1, 3, 7), "u1"), grid).close()
    cli("upsample a.tif --like grid.tif --mode bilinear --fill -1 -o b.tif")
    with rasterio.open("b.tif") as file:
        assert file.transform == grid
        assert file.read(1)[0].tolist() == [-1, -1, -1, 32, 32, 32.5, 33]
    assert "different grids" in cli("compare b.tif a.tif").stderr
    assert "different grids" not in cli("compare b.tif grid.tif").stderr


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"crs": "EPSG:32632"}, "reference systems differ: EPSG:32633 and EPSG:32632"),
        ({"transform": ROTATED}, "directions differ"),
    ],
)
def test_like_refuses_another_world(cli, other, cause):
    create("a.tif").close()
    create("grid.tif", **other).close()
    assert cause in cli("upsample a.tif --like grid.tif -o b.tif").stderr


def test_tags_that_contradict_each_other(cli):
    tags = [(33550, (30, 30, 0)), (33922, (0, 0, 0, 5, 5, 0)), (34264, tuple(np.eye(4).flat))]
    extra = [(tag, "d", len(value), value) for tag, value in tags]
    tifffile.imwrite("a.tif", np.zeros((4, 4), "u1"), extratags=extra)
    assert "contradicts its pixel scale" in cli("info a.tif").stderr


def test_info_shows_the_grid_and_a_loss_is_said(cli):
    create("a.tif", nodata=-9999).close()
    (shown,) = json.loads(cli("info a.tif --json").stdout)
    expected = {
        "spacing": [30, 30],
        "origin": [3999985, 500015],
        "unit": ["m", "m"],
        "nodata": -9999,
    }
    assert expected.items() <= shown.items()
    lost = cli("upsample a.tif --scale-factor 2 -o b.npy").stderr
    assert "spacing, position, reference system and no-data value" in lost


def test_a_damaged_directory_of_keys_is_not_carried(cli):
    create("a.tif").close()
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        keys = file.pages.first.tags["GeoKeyDirectoryTag"]
        keys.overwrite(keys.value[:-4])
    assert cli("upsample a.tif --size 4 --lenient -o b.tif").status == 0
    assert cli("upsample b.tif --size 4 -o c.tif").stderr == ""
    with rasterio.open("b.tif") as file:
        assert (file.crs, file.transform.c) == (None, NORTH_UP.c)


def test_a_negative_scale_is_read_as_gdal_reads_it(cli):
    create("a.tif").close()
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        file.pages.first.tags["ModelPixelScaleTag"].overwrite((30, -30, 0))
    cli("upsample a.tif --scale-factor 2 -o b.tif")
    with rasterio.open("a.tif") as before, rasterio.open("b.tif") as after:
        assert after.bounds == before.bounds


@pytest.mark.parametrize("nodata", [-3.40282e38, -3.4e38])
def test_a_rounded_no_data_value_marks_what_it_does_in_gdal(cli, nodata):
    values = np.full((1, 4, 4), 100, "f4")
    values[0, 0, 0], values[0, 3, 3] = np.finfo("f4").min, nodata
    create("a.tif", values, nodata=nodata).close()
    with rasterio.open("a.tif") as file:
        assert file.read(masked=True).count() == 14
    cli("upsample a.tif --size 2 --mode average -o b.npy")
    assert np.load("b.npy").tolist() == [[100, 100]] * 2


LAEA = "+proj=laea +lat_0=50 +lon_0=10 +datum=WGS84"


@pytest.mark.parametrize(
    ("one", "other", "are_same"),
    [
        ("ESRI:54009", "ESRI:54052", False),
        ("ESRI:54009", "EPSG:4326", False),
        (LAEA, LAEA.replace("50", "51"), False),
        (LAEA, LAEA + " +units=km", False),
        ("+proj=moll +datum=WGS84", "+proj=moll +lon_0=9 +datum=WGS84", False),
        ("ESRI:54009", "+proj=moll +datum=WGS84", True),
        ("EPSG:32633", "EPSG:32633+5773", True),
        ("EPSG:32633", "+proj=tmerc +lon_0=15 +k=0.9996 +x_0=500000 +datum=WGS84", True),
    ],
)
def test_like_tells_reference_systems_apart(cli, one, other, are_same):
    create("a.tif", crs=one).close()
    create("grid.tif", crs=other).close()
    result = cli("upsample a.tif --like grid.tif -o b.tif")
    assert (result.status, "systems differ" in result.stderr) == (not are_same, not are_same)


def test_all_that_gdal_sees_is_kept_stale_private_or_named(cli):
    with create("a.tif", np.ones((3, 12, 16), "u2"), nodata=0) as file:
        file.units = ["K"] * 3
        file.update_tags(2, wavelength="450", scale="<fine> & µ", STATISTICS_MEAN=1)
        file.update_tags(2, ns="IMAGERY", CENTRAL_WAVELENGTH_UM="0.45")
        file.update_tags(OPERATOR="Someone")
        file.update_tags(ns="MADE", UP="1")
    note = cli("upsample a.tif --size 6 --slice C=1: -o b.tif").stderr
    assert ("'MADE:UP'" in note, "text" in note, note.count("\n")) == (True, True, 1)
    cli("upsample a.tif --size 6 --keep-metadata -o c.tif")
    with rasterio.open("b.tif") as file, rasterio.open("c.tif") as kept:
        assert file.tags(1) == {"wavelength": "450", "scale": "<fine> & µ"}
        assert file.tags(1, ns="IMAGERY") == {"CENTRAL_WAVELENGTH_UM": "0.45"}
        assert (file.tags(2), file.units) == ({}, ("K", "K"))
        assert ("OPERATOR" in file.tags(), kept.tags()["OPERATOR"]) == (False, "Someone")
    assert "band items" in cli("upsample a.tif --size 6 -o b.npy").stderr
    assert "'MADE:UP'" in cli("upsample a.tif --size 6 -o a.tif --overwrite").stderr
    assert tt.load("a.tif").shape == (12, 16, 3)


@pytest.mark.parametrize("box", ["GeoJP2", "GMLJP2"])
@pytest.mark.parametrize(
    ("crs", "transform"), [("EPSG:32633", NORTH_UP), ("EPSG:4326", Affine(0.5, 0, 9, 0, -0.25, 50))]
)
@pytest.mark.parametrize("output", ["b.tif", "b.jp2"])
def test_jpeg_2000_keeps_its_place(cli, box, crs, transform, output):
    boxes = {"GeoJP2": "NO", "GMLJP2": "NO", box: "YES"}
    create("a.jp2", np.ones((1, 12, 16), "u2"), transform, crs, "JP2OpenJPEG", **boxes).close()
    assert cli(f"upsample a.jp2 --scale-factor 2 -o {output}").stderr == ""
    with rasterio.open(output) as file:
        assert (file.crs, file.transform) == (crs, transform @ Affine.scale(0.5))


def test_mode_area_keeps_the_extent_and_nears_the_spacing(cli):
    dem = Path(__file__).parents[2] / "samples" / "dem.tif"
    assert "only nears the spacing" in cli("upsample --spacing 70 --mode area -o y.tif", dem).stderr
    with rasterio.open(dem) as fine, rasterio.open("y.tif") as coarse:
        assert coarse.bounds == pytest.approx(fine.bounds)
        assert coarse.shape == (77, 103)

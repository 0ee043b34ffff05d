"""World files, .prj, .aux.xml and .msk files, as GDAL reads them before and after a job."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from rasterio.crs import CRS

import tensortool as tt
from tests.science.rasters import NORTH_UP, create

WORLD = "30\n0\n0\n-30\n500015\n3999985\n"
HALVED = NORTH_UP @ Affine.scale(2)
HALVE = "upsample --scale-factor 0.5 --mode area"

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def picture(path, world=None, text=WORLD, system=None, **options):
    Image.new("RGB", (16, 12), (200, 100, 50)).save(path, **options)
    if world:
        Path(world).write_bytes(text.encode())
    if system:
        wkt = CRS.from_string(system).to_wkt(version="WKT1_ESRI")
        Path(path).with_suffix(".prj").write_text(wkt)


def place(path):
    with rasterio.open(path) as file:
        return file.transform, file.crs


def files(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("system", [None, "EPSG:32633", "EPSG:27700"])
@pytest.mark.parametrize(
    ("name", "world"),
    [("b.png", "b.pgw"), ("b.jpg", "b.jgw"), ("b.tif", "b.tfw"), ("b.webp", "b.wpw")],
)
def test_a_picture_that_came_with_a_world_file_gets_a_true_one(cli, name, world, system):
    picture("a.png", "a.pgw", system=system)
    assert cli(f"{HALVE} a.png -o {name}").stderr == ""
    transform, crs = place(name)
    assert (transform, crs and f"EPSG:{crs.to_epsg()}") == (HALVED, system)
    assert np.loadtxt(world).tolist() == [60, 0, 0, -60, 500030, 3999970]
    assert files().get("b.prj") == files().get("a.prj")


def test_a_rotated_crop_in_python(cli):
    picture("a.png", "a.wld", "3\n4\n4\n-3\n100\n200\n")
    tt.save("b.png", tt.load("a.png", slice={"H": slice(2, None), "W": slice(5, None)}))
    assert place("b.png")[0].almost_equals(place("a.png")[0] @ Affine.translation(5, 2))
    tt.save("b.png", np.zeros((4, 4), "u1"))
    assert sorted(files()) == ["a.png", "a.wld", "b.png"]


@pytest.mark.parametrize(
    ("world", "text"),
    [
        ("a.PGW", WORLD.replace("\n", "\r\n")),
        ("a.pngw", "\ufeff" + WORLD.replace("\n", " \n\n")),
        ("a.WLD", WORLD.replace("\n", ",000\n")),
        ("a.pgw", WORLD.replace("30", "3.0D+01").strip()),
    ],
)
def test_world_files_as_people_save_them(cli, world, text):
    picture("a.png", world, text)
    cli(f"{HALVE} a.png -o b.tif")
    assert place("b.tif")[0] == HALVED


@pytest.mark.parametrize(
    ("sidecar", "text", "cause"),
    [
        ("a.pgw", "30\n0\n0\n-30\n", "6 numbers, not 4"),
        ("a.pgw", "Size\n" + WORLD, "'Size' is not a number"),
        ("a.pgw", "30.0\n0\n0\n-30.0\n500,015\n0\n", "a comma is ambiguous"),
        ("a.pgw", "0\n" * 6, "no extent"),
        ("a.prj", "Projection UTM", "not in well-known text"),
        ("a.png.aux.xml", "<PAMDataset><SRS>", "no element found"),
        ("a.png.msk", "text", "TIFF"),
    ],
)
def test_a_damaged_sidecar_is_refused_by_name(cli, sidecar, text, cause):
    picture("a.png", "a.pgw")
    Path(sidecar).write_text(text)
    result = cli(f"{HALVE} a.png -o b.png")
    assert (result.status, sidecar in result.stderr, cause in result.stderr) == (1, True, True)
    assert not [name for name in files() if not name.startswith("a.")]


@pytest.mark.parametrize("output", ["b.tif", "b.png", "a.jpg --overwrite"])
def test_what_gdal_keeps_in_aux_xml(cli, output):
    values = np.full((1, 12, 16), 90, "u1")
    with create("a.jpg", values, driver="JPEG", nodata=3, internal_mask="NO") as file:
        file.scales, file.units, file.descriptions = [2], ["K"], ["heat <µ>"]
        file.update_tags(1, wavelength="450", STATISTICS_MEAN=1)
    assert cli(f"{HALVE} a.jpg -o {output}").status == 0
    with rasterio.open(output.split()[0]) as file:
        assert (file.transform, file.crs, file.nodata) == (HALVED, "EPSG:32633", 3)
        assert (file.scales, file.units, file.descriptions) == ((2,), ("K",), ("heat <µ>",))
        assert file.tags(1) == {"wavelength": "450"}


def test_aux_xml_outranks_the_tags_of_a_geotiff(cli):
    create("a.tif", nodata=1).close()
    Path("a.tif.aux.xml").write_text(
        "<PAMDataset><GeoTransform>5, 1, 0, 9, 0, -1</GeoTransform><MadeUp/>"
        '<PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand></PAMDataset>'
    )
    assert "'MadeUp'" in cli("upsample a.tif --scale-factor 1 -o b.tif").stderr
    with rasterio.open("a.tif") as before, rasterio.open("b.tif") as after:
        assert (after.transform, after.crs, after.nodata) == (before.transform, before.crs, 7)


def test_in_place_nothing_is_left_to_lie(cli):
    values = np.full((1, 12, 16), 200, "u1")
    values[..., :5] = 7
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, TIFF_USE_OVR=True):
        with create("a.tif", values, None, None) as file:
            file.write_mask(values[0] != 7)
        with rasterio.open("a.tif", "r+") as file:
            file.build_overviews([2])
    with rasterio.open("a.tif") as file:
        file.stats()
    Path("a.TFW").write_text(WORLD)
    assert {"a.tif.msk", "a.tif.ovr", "a.tif.aux.xml"} <= set(files())
    assert cli(f"{HALVE} a.tif -o a.tif --overwrite").stderr == ""
    assert sorted(files()) == ["a.TFW", "a.tif"]
    with rasterio.open("a.tif") as file:
        assert (file.transform, file.read(1, masked=True)[0, :3].tolist()) == (
            HALVED,
            [None, None, 200],
        )


def test_an_unknown_sidecar_is_named_and_never_lost(cli):
    picture("a.tif", "a.RPB")
    assert "its .RPB file" in cli(f"{HALVE} a.tif -o b.tif").stderr
    picture("b.tif", "b.RPB")
    before = files()
    assert "its .RPB file" in cli(f"{HALVE} a.tif -o a.tif --overwrite").stderr
    assert "b.RPB exists already" in cli(f"{HALVE} a.tif -o b.tif").stderr
    assert files() == before


def test_the_sidecars_of_an_old_output_go_with_it(cli):
    picture("a.png", "a.pgw", system="EPSG:32633")
    picture("plain.png")
    cli(f"{HALVE} a.png -o b.png")
    os.unlink("b.png")
    assert "pass --overwrite" in cli(f"{HALVE} plain.png -o b.png").stderr
    cli(f"{HALVE} a.png -o b.png --overwrite")
    before = files()
    assert cli("upsample a.png --size 4 --dtype float32 -o b.png").status == 1
    assert files() == before
    cli(f"{HALVE} plain.png -o b.png")
    assert [name for name in files() if name.startswith("b")] == ["b.png"]


def test_the_sidecars_of_other_files_are_left_alone(cli):
    picture("a.png", "a.wld", system="EPSG:32633")
    picture("b.jpg", "b.jgw")
    before = files()
    assert cli(f"{HALVE} a.png -o a.jpg").status == 0
    assert cli(f"{HALVE} a.png -o a.npy").status == 0
    assert "belongs to another file" in cli(f"{HALVE} b.jpg -o b.jpeg --overwrite").stderr
    assert before.items() <= files().items()
    assert place("a.jpg") == (HALVED, "EPSG:32633")


@pytest.mark.parametrize("others", [0, 20])
def test_a_folder_and_its_resumption(cli, others):
    os.mkdir("in")
    picture("in/a.png", "in/a.pgw")
    for number in range(others):
        picture(f"in/{number}.png")
    result = cli(f"{HALVE} in -o out")
    assert ("note" in result.stderr, "skipped" in result.stderr) == (False, False)
    assert (set(files("out")), place("out/a.png")[0]) == (set(files("in")), HALVED)
    assert "0 files written" in cli(f"{HALVE} in -o out --skip-existing").stderr
    os.unlink("out/a.pgw")
    assert "1 file written" in cli(f"{HALVE} in -o out --skip-existing").stderr
    os.utime("in/a.pgw", (os.path.getmtime("out/a.png") + 9,) * 2)
    assert "1 file written" in cli(f"{HALVE} in -o out --skip-existing").stderr


def test_the_size_in_print_is_kept_beside_a_world_file(cli):
    picture("a.jpg", "a.jgw", dpi=(300, 300))
    for name in ("b.jpg", "b.tif"):
        cli(f"{HALVE} a.jpg -o {name}")
        with Image.open(name) as image:
            assert image.info["dpi"] == (150, 150)


@pytest.mark.parametrize(
    ("system", "grid", "status"),
    [
        *((code, code, 0) for code in ("EPSG:32733", "EPSG:4326", "EPSG:3857", "EPSG:25832")),
        ("ESRI:54009", "ESRI:54009", 0),
        ("EPSG:32633", "EPSG:32634", 1),
        ("EPSG:25833", "EPSG:32633", 1),
    ],
)
def test_like_knows_a_system_in_esri_s_spelling(cli, system, grid, status):
    picture("a.png", "a.pgw", system=system)
    create("grid.tif", crs=grid).close()
    assert cli("upsample a.png --like grid.tif -o b.png").status == status


def test_a_scan_with_a_world_file_stays_black_and_white(cli):
    Image.fromarray(np.eye(12, 16, dtype=bool)).save("a.tif")
    Path("a.tfw").write_text(WORLD)
    assert cli("upsample a.tif --scale-factor 0.5 -o b.tif").stderr == ""
    with Image.open("b.tif") as image:
        assert (image.mode, tt.load("b.tif").array.max(), place("b.tif")[0]) == ("1", 255, HALVED)


def test_the_prj_of_a_geotiff_survives_in_place(cli):
    create("a.tif", crs="EPSG:27700").close()
    Path("a.tfw").write_text(WORLD)
    Path("a.prj").write_text(wkt := CRS.from_epsg(27700).to_wkt(version="WKT1_ESRI"))
    cli(f"{HALVE} a.tif -o a.tif --overwrite")
    assert (place("a.tif"), Path("a.prj").read_text()) == ((HALVED, "EPSG:27700"), wkt)
    assert np.loadtxt("a.tfw")[0] == 60


def test_prepare_obeys_a_sidecar_in_python_as_the_command_does(cli):
    pixels = np.full((12, 16), 200, np.uint8)
    pixels[:, ::3] = 7
    Image.fromarray(pixels).save("a.png")
    plain = tt.prepare("a.png", size=6)
    band = '<PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand>'
    Path("a.png.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    with pytest.warns(UserWarning, match="no-data"):
        marked = tt.prepare("a.png", size=6)
    assert cli("prepare a.png --size 6 -o b.npy").status == 0
    assert np.array_equal(marked, np.load("b.npy"))
    assert not np.array_equal(marked, plain)

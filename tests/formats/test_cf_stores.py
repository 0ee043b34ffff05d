"""Stores of CF variables and OME images. xarray and zarr write them, and judge the results."""

import os
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import xarray
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

import tensortool as tt

HALVE = "upsample --scale-factor 0.5 --mode average --axes=-2,-1"
PACKING = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -32768}
WKT = 'GEOGCS["WGS 84",AUTHORITY["EPSG","4326"]]'

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


@pytest.fixture(autouse=True)
def _in_a_fresh_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sea(version=3, **attributes):
    lat, lon = np.arange(7.5, 0, -1), np.arange(0.5, 12)
    values = 280 + lat[:, None] + lon / 2 + np.arange(3)[:, None, None]
    values[..., :2] = np.nan
    attributes |= {"units": "K", "standard_name": "sea_surface_temperature", "grid_mapping": "crs"}
    coordinates = {
        "time": np.array(["2020-01-01", "2020-02-01", "2020-03-01"], "M8[ns]"),
        "month": ("time", np.array(["jan", "feb", "mar"], object)),
        "lat": ("lat", lat, {"units": "degrees_north", "bounds": "lat_bounds"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
        "depth": 2.5,
    }
    variables = {
        "sst": (("time", "lat", "lon"), values, attributes),
        "lat_bounds": (("lat", "side"), lat[:, None] + [-0.5, 0.5]),
        "crs": ((), 0, {"crs_wkt": WKT}),
    }
    dataset = xarray.Dataset(variables, coordinates, {"Conventions": "CF-1.8"})
    dataset.to_zarr("a.zarr", zarr_format=version, encoding={"sst": PACKING})
    return xarray.open_zarr("a.zarr").load()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("output", ["b.zarr", "a.zarr --overwrite"])
def test_a_variable_keeps_all_that_xarray_sees(cli, version, output):
    before = sea(version)
    result = cli(f"{HALVE} a.zarr -o {output}")
    assert (result.status, result.stderr) == (0, "")
    after = xarray.open_zarr(output.split()[0], consolidated=True)
    xarray.testing.assert_allclose(after.sst, before.sst.coarsen(lat=2, lon=2).mean(), atol=0.01)
    assert (after.attrs, after.sst.attrs) == (before.attrs, before.sst.attrs)
    assert (after.lat.attrs, after.crs.attrs) == (before.lat.attrs, before.crs.attrs)
    assert {name: after.sst.encoding[name] for name in PACKING} == PACKING
    assert after.lat_bounds.values.tolist() == [[6, 8], [4, 6], [2, 4], [0, 2]]


@pytest.mark.parametrize("index", [1, slice(None, None, -2)])
def test_coordinates_follow_a_slice(index):
    before = sea()
    tt.save("b.zarr", tt.load("a.zarr", slice={"time": index, "lat": index}))
    xarray.testing.assert_identical(xarray.open_zarr("b.zarr"), before.isel(time=index, lat=index))


def test_bounds_are_not_blended_through_the_date_line(cli):
    lon = np.array([177.0, 179, -179, -177, -175, -173])
    variables = {"v": ("lon", np.ones(6)), "edges": (("lon", "side"), lon[:, None] + [-1, 1])}
    xarray.Dataset(variables, {"lon": ("lon", lon, {"bounds": "edges"})}).to_zarr("a.zarr")
    cli("upsample a.zarr --size 4 --mode average -o b.zarr")
    result = xarray.open_zarr("b.zarr")
    np.testing.assert_allclose(result.lon, [177.5, -179.5, -176.5, -173.5])
    np.testing.assert_allclose(result.edges % 360, result.lon.values[:, None] % 360 + [-1.5, 1.5])


def test_coordinates_that_cannot_follow_are_named(cli):
    sea()
    assert "'month'" in cli("upsample a.zarr --axes time --size 5 --mode linear -o b.zarr").stderr
    assert "'lat'" in cli("flatten a.zarr --start-dim 1 -o c.zarr").stderr
    assert set(xarray.open_zarr("c.zarr").coords) == {"time", "month", "depth"}


@pytest.mark.parametrize(("options", "bands"), [("--slice time=0", 1), ("--layout CHW", 3)])
def test_a_variable_on_a_map_becomes_a_geotiff(cli, options, bands):
    before = sea()
    cli(f"{HALVE} a.zarr {options} -o b.tif")
    with rasterio.open("b.tif") as file:
        assert (file.crs, file.bounds) == ("EPSG:4326", (0, 0, 12, 8))
        assert (file.scales, file.offsets) == ((0.01,) * bands, (273.15,) * bands)
        assert file.read(1)[0, 1] * 0.01 + 273.15 == pytest.approx(before.sst[0, :2, 2:4].mean())


def test_packing_becomes_the_slope_of_a_nifti_file(cli):
    before = sea()
    for flag in ("", "--skip-existing"):
        assert cli(f"upsample a.zarr --scale-factor 1 -o b.nii {flag}").status == 0
    values = nibabel.load("b.nii").get_fdata().squeeze().T
    np.testing.assert_allclose(values[..., 2:], before.sst[..., 2:], atol=1e-3)


def save_grid(path, lon):
    values = np.tile(np.cos(np.radians(lon - 40)), (300, 1))
    coordinates = {"lat": np.arange(300.0) / 10, "lon": lon}
    grid = xarray.DataArray(values, coordinates, ("lat", "lon"), "v")
    grid.lat.attrs, grid.lon.attrs = {"units": "degrees_north"}, {"units": "degrees_east"}
    grid.to_zarr(path)
    return grid


@pytest.mark.parametrize("options", ["", "--max-memory 512K"])
@pytest.mark.parametrize(
    ("given", "wanted"), [((0, 360), (-180, 180, 1.5)), ((200, 300), (-150, -70, 2))]
)
def test_like_matches_longitudes_round_the_globe(cli, given, wanted, options):
    save_grid("a.zarr", np.arange(*given, 1.0))
    target = save_grid("t.zarr", np.arange(*wanted, dtype=float))
    assert cli(f"resize a.zarr --like t.zarr {options} -o b.zarr").stderr == ""
    xarray.testing.assert_allclose(xarray.open_zarr("b.zarr").v, target, atol=1e-3)


def test_like_does_not_leave_out_a_region_beyond_its_seam(cli):
    save_grid("a.zarr", np.arange(-10.0, 10))
    save_grid("t.zarr", np.arange(360.0))
    assert "begins and ends" in cli("resize a.zarr --like t.zarr -o b.zarr").stderr


def test_a_coordinates_unknown_attributes_are_named(cli):
    attributes = {"operator": "a name", "axis": "X"}
    xarray.Dataset({"v": ("x", np.ones(4))}, {"x": ("x", range(4), attributes)}).to_zarr("a.zarr")
    assert "'operator'" in cli("upsample a.zarr --size 8 -o b.zarr").stderr
    assert xarray.open_zarr("b.zarr").x.attrs == {"axis": "X"}
    cli("upsample a.zarr --size 8 -o a.zarr --overwrite")
    assert xarray.open_zarr("a.zarr").x.attrs == attributes


def test_attributes_are_unknown_or_private_by_default(cli):
    sea(made_up=[1, 2], history="by a name")
    notes = cli(f"{HALVE} a.zarr -o b.zarr").stderr
    assert "'made_up'" in notes
    assert "--keep-metadata" in notes
    assert b"a name" not in Path("b.zarr/zarr.json").read_bytes()
    cli(f"{HALVE} a.zarr -o c.zarr --keep-metadata")
    assert xarray.open_zarr("c.zarr").sst.history == "by a name"
    assert cli(f"{HALVE} a.zarr -o a.zarr --overwrite").stderr == ""
    assert xarray.open_zarr("a.zarr").sst.made_up == [1, 2]


@pytest.mark.parametrize(
    "attributes",
    [
        {"_FillValue": -1, "missing_value": [-2, 99]},
        {"valid_range": [0, 50]},
        {"valid_min": 0.0, "valid_max": 5.0, "scale_factor": 0.1},
    ],
)
def test_every_kind_of_hole_stays_out_of_a_mean(cli, attributes):
    values = np.array([[10, -1, -1, -2], [-2, 99, 99, 99]], "i2")
    zarr.create_array("a.zarr", data=values, attributes=attributes)
    assert cli(f"{HALVE} a.zarr -o b.zarr").stderr == ""
    result = zarr.open_array("b.zarr")
    assert result[:].tolist() == [[10, result.attrs["nodata"]]]
    assert result.fill_value == result.attrs["nodata"]
    assert attributes.keys() <= result.attrs.keys()


def test_a_group_is_resumed_and_replaced_but_nothing_else_in_it(cli):
    dataset = sea()
    for flag in ("", "--overwrite", "--skip-existing"):
        written = flag and os.stat("b.zarr/zarr.json").st_mtime_ns
        assert cli(f"{HALVE} a.zarr -o b.zarr {flag}").status == 0
    assert os.stat("b.zarr/zarr.json").st_mtime_ns == written
    Path("b.zarr/lat/notes").write_text("mine")
    assert "lat/notes" in cli(f"{HALVE} a.zarr -o b.zarr --overwrite").stderr
    dataset.assign(ice=dataset.sst).to_zarr("c.zarr")
    assert "--key: 'ice', 'sst'" in cli(f"{HALVE} c.zarr -o d.zarr").stderr
    assert cli(f"{HALVE} c.zarr --key sst -o c.zarr --overwrite").status == 1
    assert xarray.open_zarr("c.zarr").ice.shape == dataset.sst.shape


def test_a_store_of_version_1_1_opens_whole():
    values = np.array([[1, -9], [3, 4]], "i2")
    codecs = [BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()]
    settings = {"attributes": {"nodata": -9}, "dimension_names": ("H", "W"), "fill_value": 0}
    zarr.create_array("a.zarr", data=values, compressors=codecs, **settings)
    found = tt.load("a.zarr")
    assert (found.array.tolist(), found.names) == (values.tolist(), ("H", "W"))
    assert tt.interpolate(found, 1, mode="average", dtype="f4").array == np.float32(8 / 3)


def image(**attributes):
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space"} for name in "yx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1] * 4}]}
    attributes["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [level]}]
    group = zarr.create_group("a.zarr", attributes=attributes, zarr_format=2)
    group["0"] = np.tile(np.array([1, 1, 1, 9], "u2"), (2, 3, 4, 1))
    return group


def test_display_settings_follow_their_channels(cli):
    windows = [{"min": 0, "max": 4095, "start": n, "end": 900} for n in range(3)]
    shown = [
        {"label": f"c{n}", "color": f"00FF0{n}", "window": windows[n], "active": n > 1}
        for n in range(3)
    ]
    image(omero={"channels": shown, "rdefs": {"model": "color"}})
    assert cli(f"{HALVE} a.zarr --slice C=1: -o b.zarr").stderr == ""
    group = zarr.open_group("b.zarr")
    assert group.attrs["ome"]["omero"] == {"channels": shown[1:], "rdefs": {"model": "color"}}
    assert group["0"].chunks == (1, 1, 2, 2)


def test_an_image_of_labels_stays_one(cli):
    labels = {"colors": [{"label-value": 9, "rgba": [255, 0, 0, 255]}]}
    image(**{"image-label": labels})
    assert cli("upsample a.zarr --scale-factor 2 -o b.zarr").stderr == ""
    assert zarr.open_group("b.zarr").attrs["ome"]["image-label"] == labels


def test_the_rest_of_an_image_is_named(cli):
    image(made_up=1, omero={"odd": 2}).create_group("labels")
    notes = cli(f"{HALVE} a.zarr -o b.zarr").stderr
    assert all(part in notes for part in ("'made_up'", "'omero/odd'", "its label images"))

"""Microscopes' stacks are made and read back by tifffile and zarr."""

import struct
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import zarr

import tensortool as tt

STACK = np.random.default_rng(0).random((2, 3, 2, 16, 20), "f4")
CHANNELS = ["DAPI", "GFP"]


def create_ome(path, **metadata):
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2, "TimeIncrement": 5}
    metadata |= sizes | {"axes": "TZCYX", "Channel": {"Name": CHANNELS}}
    tifffile.imwrite(path, STACK, ome=True, metadata=metadata)


def ome_pixels(path):
    with tifffile.TiffFile(path) as file:
        return file.series[0].axes, tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]


@pytest.mark.parametrize("options", ["", "--max-memory 64K", "--max-memory 64K --compression 1"])
def test_ome_tiff_keeps_its_axes_sizes_and_names(cli, options):
    create_ome("a.ome.tif")
    assert (
        cli(f"upsample a.ome.tif --size 6,32,10 --mode trilinear {options} -o b.tif").stderr == ""
    )
    axes, pixels = ome_pixels("b.tif")
    assert (axes, [each["Name"] for each in pixels["Channel"]]) == ("TZCYX", CHANNELS)
    assert [pixels[f"PhysicalSize{axis}"] for axis in "ZYX"] == [1, 0.125, 0.5]
    assert (pixels["TimeIncrement"], pixels["PhysicalSizeXUnit"]) == (5, "µm")
    expected = tt.interpolate(STACK, (6, 32, 10), mode="trilinear", axes=(1, 3, 4))
    np.testing.assert_array_equal(tifffile.imread("b.tif"), expected)


@pytest.mark.parametrize("options", ["", "--max-memory 16K"])
def test_imagej_stays_imagej(cli, options):
    said = {"axes": "TZCYX", "unit": "um", "spacing": 2, "finterval": 5, "Labels": CHANNELS * 6}
    tifffile.imwrite("a.tif", STACK, imagej=True, resolution=(4, 4), metadata=said)
    assert cli(f"upsample a.tif --scale-factor 0.5 --keep-metadata {options} -o b.tif").stderr == ""
    with tifffile.TiffFile("b.tif") as file:
        assert (file.series[0].axes, file.pages[0].resolution) == (said.pop("axes"), (2, 2))
        assert said.items() <= file.imagej_metadata.items()
        np.testing.assert_array_equal(file.asarray(), STACK[..., 1::2, 1::2])


def test_slices_are_resized_only_when_asked_for(tmp_path):
    create_ome(tmp_path / "a.tif")
    x = tt.load(tmp_path / "a.tif")
    assert (x.names, x.spacing) == (tuple("TZCHW"), (5, 2, None, 0.25, 0.25))
    assert tt.interpolate(x, scale_factor=2).shape == (2, 3, 2, 32, 40)
    assert tt.interpolate(x, spacing=1).shape == (2, 6, 2, 4, 5)
    assert tt.interpolate(x, spacing=1, mode="bilinear").shape == (2, 3, 2, 4, 5)
    assert tt.interpolate(x, 7, axes="N2").shape == (2, 7, 2, 16, 20)


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 2), (5, 6, 3), (5, 6, 7), (2, 5, 6, 4)])
def test_a_picture_named_as_ome_tiff_keeps_its_shape(tmp_path, shape):
    pixels = np.arange(np.prod(shape), dtype="u1").reshape(shape)
    tt.save(tmp_path / "a.ome.tif", tt.Named(pixels, {2: "HW", 3: "HWC", 4: "NHWC"}[len(shape)]))
    np.testing.assert_array_equal(tt.load(tmp_path / "a.ome.tif"), pixels)
    assert ome_pixels(tmp_path / "a.ome.tif")[1]["SizeX"] == 6


def test_a_crop_is_put_back_in_its_place(cli):
    create_ome("a.tif")
    cli("upsample a.tif --slice Z=1:,W=4:8 --scale-factor 1 -o crop.tif")
    cli("upsample crop.tif --like a.tif -o back.tif")
    expected = np.zeros_like(STACK)
    expected[:, 1:, ..., 4:8] = STACK[:, 1:, ..., 4:8]
    np.testing.assert_array_equal(tifffile.imread("back.tif"), expected)


def test_several_series_need_a_key_and_have_levels(cli):
    with tifffile.TiffWriter("a.tif", ome=True) as file:
        file.write(STACK[0, 0, 0], metadata={"Name": "label"})
        file.write(STACK[1, 0], subifds=1, metadata={"axes": "CYX", "PhysicalSizeX": 3})
        file.write(STACK[1, 0, :, ::2, ::2], subfiletype=1)
    assert "it holds 2 series" in cli("upsample a.tif --size 4 -o b.tif").stderr
    np.testing.assert_array_equal(tt.load("a.tif", key="label"), STACK[0, 0, 0])
    level = tt.load("a.tif", key="1/1")
    np.testing.assert_array_equal(level, STACK[1, 0, :, ::2, ::2])
    assert level.spacing == (None, None, 6)


def test_a_stack_written_page_by_page_is_one_array(tmp_path):
    for plane in STACK[0, :, 0]:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    np.testing.assert_array_equal(tt.load(tmp_path / "a.tif"), STACK[0, :, 0])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('PlaneCount="12"/>', '><UUID FileName="b.tif">urn:uuid:0</UUID></TiffData>', "a set of"),
        ('SizeT="2"', 'SizeT="3"', "declares 18 planes, but it holds 12"),
        ('SizeX="20"', 'SizeX="21"', "contradicts its pages"),
    ],
)
def test_a_part_of_an_image_is_refused(cli, old, new, cause):
    create_ome("a.tif")
    tifffile.tiffcomment("a.tif", tifffile.tiffcomment("a.tif").replace(old, new).encode())
    assert cause in cli("info a.tif").stderr


def test_metamorph_has_one_page_for_all_planes(tmp_path):
    planes, per_plane = STACK[0, :, 0], struct.pack("<6I", 2, 1, 2451545, 0, 2451545, 0)
    tags = [(33628, 4, 2, (0, 1)), (33629, 5, 18, per_plane * 3)]
    tifffile.imwrite(path := tmp_path / "a.tif", planes[0], extratags=tags, metadata=None)
    # These tags count their entries, and not their numbers.
    data = path.read_bytes().replace(
        struct.pack("<HHI", 33629, 5, 18), struct.pack("<HHI", 33629, 5, 3)
    )
    data = data.replace(struct.pack("<HHI", 33628, 4, 2), struct.pack("<HHI", 33628, 4, 1))
    path.write_bytes(data + planes[1:].tobytes())
    np.testing.assert_array_equal(stack := tt.load(path), planes)
    assert (stack.names, stack.spacing[0]) == (tuple("ZHW"), 2)


def test_conversions_keep_what_both_hold(cli):
    create_ome("a.tif")
    assert cli("upsample a.tif --scale-factor 0.5 -o b.ome.zarr").stderr == ""
    group = zarr.open_group("b.ome.zarr")
    (image,) = group.attrs["ome"]["multiscales"]
    assert [axis["name"] for axis in image["axes"]] == list("tczyx")
    assert image["axes"][2] == {"name": "z", "type": "space", "unit": "micrometer"}
    assert image["datasets"][0]["coordinateTransformations"][0]["scale"] == [5, 1, 2, 0.5, 0.5]
    np.testing.assert_array_equal(group["0"], STACK[..., 1::2, 1::2].swapaxes(1, 2))
    assert "channel names" in cli("upsample b.ome.zarr --scale-factor 1 -o c.nii").stderr
    volume = nibabel.load("c.nii")
    assert (volume.shape, volume.header.get_zooms()) == ((10, 8, 3, 2, 2), (0.5, 0.5, 2, 5, 1))
    cli("upsample c.nii --scale-factor 1 -o d.tif")
    axes, pixels = ome_pixels("d.tif")
    assert (axes, pixels["PhysicalSizeZ"], pixels["PhysicalSizeZUnit"]) == ("ZTCYX", 2, "µm")


def test_ome_zarr_gives_its_finest_level(cli):
    def level(path, size):
        changes = [
            {"type": "scale", "scale": [size] * 2},
            {"type": "translation", "translation": [7, 9]},
        ]
        return {"path": path, "coordinateTransformations": changes}

    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    image = {"version": "0.4", "axes": axes, "datasets": [level("s0", 4), level("s1", 8)]}
    group = zarr.create_group("a.zarr", zarr_format=2, attributes={"multiscales": [image]})
    group["s0"], group["s1"] = STACK[0, 0, 0], STACK[0, 0, 0, ::2, ::2]
    assert tt.load("a.zarr", key="s1").spacing == (8, 8)
    for _ in range(2):
        assert cli("upsample a.zarr --size 8,5 -o b.zarr --overwrite").status == 0
    (written,) = zarr.open_group("b.zarr").attrs["ome"]["multiscales"]
    scale, translation = written["datasets"][0]["coordinateTransformations"]
    assert (scale["scale"], translation["translation"]) == ([8, 16], [9, 15])


def test_a_plain_store_keeps_its_names_for_the_axes(cli):
    zarr.create_array("a.zarr", data=STACK[0, :, 0].T.copy(), dimension_names=("y", "x", "band"))
    cli("upsample a.zarr --scale-factor 2 -o b.zarr")
    result = zarr.open_array("b.zarr")
    assert (result.shape, result.metadata.dimension_names) == ((40, 32, 3), ("y", "x", "band"))
    assert tt.load("a.zarr", slice={"y": 0, "band": 1}).shape == (16,)


@pytest.mark.parametrize("start", [b"CDF\1", b"\x89HDF\r\n\x1a\n"])
def test_netcdf_and_hdf5_are_pointed_to_xarray(cli, start):
    Path("a.nc").write_bytes(start + bytes(200))
    assert "tensortool.xarray" in cli("info a.nc").stderr


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX"])
def test_the_channels_of_a_stack_are_frames_of_a_png(cli, axes):
    stack = (STACK[0, :2] * 255).astype("u1")
    tifffile.imwrite("a.tif", stack, ome=True, metadata={"axes": axes})
    cli("upsample a.tif --scale-factor 1 -o b.png")
    np.testing.assert_array_equal(tt.load("b.png"), stack.reshape(4, 16, 20))


@pytest.mark.parametrize(
    ("axis", "by_slice", "status"),
    [("X", [5, 5, 5], 0), ("X", [5, 6, 5], 1), ("Z", [1, 3, 5], 0), ("Z", [1, 3, 9], 1)],
)
def test_planes_that_lie_off_the_grid_are_not_replaced(cli, axis, by_slice, status):
    positions = np.tile(np.repeat(by_slice, 2), 2).tolist()
    planes = {f"Position{axis}": positions, f"Position{axis}Unit": ["µm"] * len(positions)}
    create_ome("a.ome.tif", Plane=planes)
    result = cli("upsample a.ome.tif --size 8,10 --axes H,W -o a.ome.tif --overwrite")
    assert (result.status, "positions" in result.stderr) == (status, bool(status))


@pytest.mark.parametrize(("label", "name"), [(488, 488), (["DAPI"], None)])
def test_a_channel_s_label_is_text_or_a_number(cli, label, name):
    create_ome("a.ome.tif")
    cli("upsample a.ome.tif --scale-factor 1 -o a.ome.zarr")
    group = zarr.open_group("a.ome.zarr")
    ome = group.attrs["ome"]
    ome["omero"]["channels"][0]["label"] = label
    group.attrs["ome"] = ome
    result = cli("upsample a.ome.zarr --scale-factor 1 -o b.tif")
    if name:
        assert ome_pixels("b.tif")[1]["Channel"][0]["Name"] == name
    else:
        assert "label that is not text" in result.stderr


def imagej_keys(path):
    with tifffile.TiffFile(path) as file:
        return file.imagej_metadata


def test_slice_labels_are_private_and_follow_a_slice(cli):
    labels = [f"Someone {n}" for n in range(12)]
    said = {"axes": "TZCYX", "Labels": labels, "Info": "Someone", "made_up": 3}
    tifffile.imwrite("a.tif", STACK, imagej=True, metadata=said)
    for output in ("b.tif", "b.ome.tif"):
        note = cli(f"upsample a.tif --size 4 -o {output}").stderr
        assert ("slice labels" in note, "'made_up'" in note) == (True, True)
        data = Path(output).read_bytes()
        assert b"Someone" not in data.replace(b"\0", b"")
    cli("upsample a.tif --size 4 --slice T=1,Z=::-2,C=1 --keep-metadata -o c.tif")
    assert imagej_keys("c.tif")["Labels"] == [labels[11], labels[7]]
    assert imagej_keys("c.tif")["Info"] == "Someone"
    assert "slice labels" in cli("upsample a.tif --size 5,4,4 --keep-metadata -o d.tif").stderr
    assert "Labels" not in imagej_keys("d.tif")


def test_a_signed_imagej_stack(cli):
    said = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value", "min": 31000, "max": 34000}
    tifffile.imwrite("a.tif", np.full((8, 8), 31768, "u2"), imagej=True, metadata=said)
    assert (tt.load("a.tif").array.dtype, tt.load("a.tif").array[0, 0]) == ("i2", -1000)
    assert cli("upsample a.tif --size 4 --mode bilinear -o b.tif").stderr == ""
    assert said.items() <= imagej_keys("b.tif").items()
    assert tifffile.imread("b.tif")[0, 0] == 31768
    cli("upsample a.tif --size 4 --dtype float32 -o c.tif")
    assert (tifffile.imread("c.tif")[0, 0], imagej_keys("c.tif")["min"]) == (-1000, -1768)
    assert "cf" not in imagej_keys("c.tif")


@pytest.mark.parametrize(
    "said", [{"cf": 0, "c0": -5.0, "c1": 0.5}, {"cf": 1, "c0": 1.0, "c1": 2.0, "c2": 3.0}]
)
def test_imagej_s_value_calibration(cli, said):
    said |= {"vunit": "HU"}
    tifffile.imwrite("a.tif", np.eye(8, dtype="u1"), imagej=True, metadata=said)
    assert cli("upsample a.tif --size 4 --mode nearest -o b.tif").stderr == ""
    assert said.items() <= imagej_keys("b.tif").items()
    assert "band scales" in cli("upsample a.tif --size 4 --dtype float32 -o c.tif").stderr
    cli("upsample a.tif --size 4 --normalize minmax -o d.tif")
    assert "cf" not in imagej_keys("d.tif")


@pytest.mark.parametrize("is_ramp", [True, False])
def test_imagej_s_colours_and_windows_follow_their_channels(cli, is_ramp):
    ramp = np.arange(256, dtype="u1")
    luts = [np.stack([0 * ramp, 0 * ramp, ramp]), np.stack([0 * ramp, ramp, ~ramp * (not is_ramp)])]
    said = {"axes": "TZCYX", "mode": "composite", "LUTs": luts, "Ranges": (0, 0.5, 0.25, 1)}
    tifffile.imwrite("a.tif", STACK, imagej=True, metadata=said)
    assert cli("upsample a.tif --size 4 --slice C=::-1 -o b.tif").stderr == ""
    kept = imagej_keys("b.tif")
    np.testing.assert_array_equal(kept["LUTs"], luts[::-1])
    assert (kept["Ranges"], kept["mode"]) == ((0.25, 1, 0, 0.5), "composite")
    cli("upsample a.tif --size 4 --slice C=1 -o c.tif")
    assert cli("upsample c.tif --size 4 -o d.tif").stderr == ""
    np.testing.assert_array_equal(imagej_keys("d.tif")["LUTs"], luts[1])
    note = cli("upsample a.tif --size 4 -o b.ome.tif").stderr
    assert ("display windows" in note, "colour tables" in note) == (True, not is_ramp)
    assert ome_pixels("b.ome.tif")[1]["Channel"][0]["Color"] == 0x0000FFFF


def test_ome_s_channels_and_planes_follow_a_slice(cli):
    channels = {"Color": [65535, -16776961], "EmissionWavelength": [461, 610], "Fluor": ["a", "b"]}
    said = {"axes": "TZCYX", "Channel": channels, "Plane": {"DeltaT": list(range(12))}}
    tifffile.imwrite("a.tif", STACK, ome=True, metadata=said | {"Name": "Someone"})
    xml = tifffile.tiffcomment("a.tif").replace("<Pixels ", '<Pixels MadeUp="1" ')
    tifffile.tiffcomment("a.tif", xml.encode())
    note = cli("upsample a.tif --size 4 --slice Z=2,C=1: -o b.tif").stderr
    assert ("'Pixels MadeUp'" in note, "'Image Name'" in note) == (True, True)
    assert b"Someone" not in Path("b.tif").read_bytes()
    pixels = ome_pixels("b.tif")[1]
    assert {name: [pixels["Channel"][name]] for name in channels} == {
        name: values[1:] for name, values in channels.items()
    }
    assert [plane["DeltaT"] for plane in pixels["Plane"]] == [5, 11]
    note = cli("upsample a.tif --size 5,4,4 --keep-metadata -o c.tif").stderr
    assert ("times of OME's planes" in note, "Plane" in ome_pixels("c.tif")[1]) == (True, False)
    assert b'Name="Someone"' in Path("c.tif").read_bytes()


@pytest.mark.parametrize(
    ("job", "expected"),
    [("--size 4", [9, 7, 5]), ("--size 4 --slice Z=::-1", [5, 7, 9]), ("--size 1,4,4", [5])],
)
def test_planes_that_were_taken_from_the_top_down(cli, job, expected):
    planes = {"PositionZ": [9, 7, 5], "PositionZUnit": ["µm"] * 3}
    said = {"axes": "ZYX", "PhysicalSizeZ": 2, "Plane": planes}
    tifffile.imwrite("a.tif", STACK[0, :, 0], ome=True, metadata=said)
    assert cli(f"upsample a.tif {job} --mode area -o b.tif").stderr == ""
    written = np.atleast_1d(ome_pixels("b.tif")[1]["Plane"])
    assert [plane["PositionZ"] for plane in written] == expected


@pytest.mark.parametrize("unit", ["d", "ns", "ps", "min"])
def test_a_time_step_keeps_its_unit(cli, unit):
    create_ome("a.tif", TimeIncrementUnit=unit)
    assert cli("upsample a.tif --size 4 -o b.tif").stderr == ""
    assert ome_pixels("b.tif")[1]["TimeIncrementUnit"] == unit


def test_a_time_unit_that_ome_lacks_does_not_become_seconds(cli):
    said = {"axes": "TZCYX", "finterval": 2, "tunit": "weeks"}
    tifffile.imwrite("a.tif", STACK, imagej=True, metadata=said)
    assert "time step" in cli("upsample a.tif --size 4 -o b.ome.tif").stderr
    assert "TimeIncrement" not in ome_pixels("b.ome.tif")[1]

"""An array file that is replaced keeps all else that it holds, or the job is refused."""

import os
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import zarr

import tensortool as tt
from tensortool.errors import FileError
from tensortool.formats.npy import build_header
from tests.formats.files import load, named, noise, save

ARRAY = noise((8, 8))
VOLUME = noise((8, 8, 4))


def replace(cli, path, options="--scale-factor 2"):
    return cli(f"upsample {path} {options} --overwrite -o {path}")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(job, cause):
    before = contents()
    result = job()
    assert (result.status, contents()) == (1, before)
    assert cause in result.stderr


def scan(**fields):
    image = nibabel.Nifti1Image(VOLUME, np.eye(4))
    for name, value in fields.items():
        image.header[name] = value
    return image


def image_store(**attributes):
    axes = [{"name": name, "type": "space"} for name in "yx"]
    level = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [4, 4]}]}
    image = {"version": "0.4", "name": "well 3", "axes": axes, "datasets": [level]}
    attributes["multiscales"] = [image]
    group = zarr.create_group("a.zarr", attributes=attributes, zarr_format=2)
    group.create_array("s0", data=ARRAY)
    return group


def test_a_member_keeps_its_name_and_compression(cli):
    np.savez_compressed("a.npz", image=ARRAY)
    assert replace(cli, "a.npz").status == 0
    with np.load("a.npz") as archive:
        assert archive["image"].shape == (16, 16)
        assert archive.zip.infolist()[0].compress_type == zipfile.ZIP_DEFLATED


@pytest.mark.parametrize("other", ["label.npy", "README"])
def test_other_members_are_not_lost(cli, other):
    np.savez("a.npz", image=ARRAY)
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr(other, archive.read("image.npy"))
    assert_refused(lambda: replace(cli, "a.npz", "--key image --size 4,4"), "other members")


def test_a_saved_pipe_keeps_its_axes(cli):
    header = build_header(named("HW")._replace(shape=ARRAY.shape), annotated=True)
    Path("a.npy").write_bytes(header + ARRAY.tobytes())
    assert replace(cli, "a.npy").status == 0
    assert load("a.npy")[1][:3] == ((16, 16), ARRAY.dtype, ("H", "W"))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("order", "<>")
def test_a_scan_keeps_its_header(cli, name, order):
    fields = {"descrip": b"TE=30\xff", "aux_file": b"lut", "intent_name": b"t", "cal_max": 90}
    fields |= {"dim_info": 57, "slice_code": 1, "slice_end": 3, "xyzt_units": 10, "toffset": 5}
    header = scan(**fields).header.as_byteswapped(order)
    header["pixdim"][4] = 2.5
    nibabel.save(nibabel.Nifti1Image(VOLUME, np.eye(4), header), name)
    assert replace(cli, name, "--axes W,H --scale-factor 2").status == 0
    header = nibabel.load(name).header
    assert {field: header[field].item() for field in fields} == fields
    assert (header.get_data_shape(), header["pixdim"][4]) == ((16, 16, 4), 2.5)


def test_a_description_is_private_to_the_file(cli):
    nibabel.save(scan(descrip=b"a name"), "a.nii")
    assert cli("upsample a.nii --scale-factor 2 -o b.nii").status == 0
    assert b"a name" not in Path("b.nii").read_bytes()


def test_what_a_scan_cannot_keep_is_not_lost(cli):
    nibabel.save(scan(slice_code=1, dim_info=48), "a.nii")
    assert_refused(lambda: replace(cli, "a.nii"), "slice timing")
    assert_refused(lambda: replace(cli, "a.nii", "--scale-factor 2 --format npy"), "would lose")
    image = scan()
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"mine"))
    nibabel.save(image, "a.nii")
    assert_refused(lambda: replace(cli, "a.nii"), "extensions")
    Path("a.nii").write_bytes(scan().to_bytes() + b"mine")
    assert_refused(lambda: replace(cli, "a.nii"), "follow its last voxel")


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_keeps_its_attributes(cli, version):
    attributes = {"units": "K", "history": [{"by": "é\n"}]}
    zarr.create_array(
        "a.zarr", data=ARRAY, attributes=attributes, fill_value=7, zarr_format=version
    )
    assert replace(cli, "a.zarr").status == 0
    array = zarr.open_array("a.zarr")
    assert (array.shape, dict(array.attrs), array.fill_value) == ((16, 16), attributes, 7)


def test_an_attribute_is_not_left_untrue(cli):
    zarr.create_array("a.zarr", data=ARRAY, attributes={"resolution": [4, 4]})
    assert_refused(lambda: replace(cli, "a.zarr"), "'resolution'")


def test_an_image_keeps_its_attributes(cli):
    window = {"min": 0, "max": 255, "start": 10, "end": 90}
    omero = {"channels": [{"label": "DAPI", "color": "0000FF", "window": window}]}
    image_store(omero=omero, lab="ours")
    assert replace(cli, "a.zarr").status == 0
    attributes = zarr.open_group("a.zarr").attrs
    assert (attributes["lab"], attributes["ome"]["omero"]) == ("ours", omero)
    assert attributes["ome"]["multiscales"][0]["name"] == "well 3"
    assert tt.load("a.zarr").spacing == (2, 2)


def test_the_rest_of_an_image_is_not_lost(cli):
    group = image_store()
    assert_refused(lambda: replace(cli, "a.zarr/s0", "--size 4,4 --format zarr"), "its group")
    group.create_group("labels")
    assert_refused(lambda: replace(cli, "a.zarr"), "labels")


@pytest.mark.parametrize("own", ["README", "2024", "docs/a.md", "c/notes", "c/0/0.bak"])
@pytest.mark.parametrize("flag", ["", "--overwrite"])
def test_a_users_file_in_a_store_is_never_removed(cli, own, flag):
    np.save("x.npy", ARRAY)
    save("a.zarr", ARRAY)
    Path("a.zarr", own).parent.mkdir(exist_ok=True)
    Path("a.zarr", own).write_text("mine")
    assert_refused(lambda: cli(f"upsample x.npy --size 4,4 -o a.zarr {flag}"), own)
    with pytest.raises(FileError, match=own):
        tt.save("a.zarr", ARRAY)


def test_a_group_is_never_replaced(cli):
    zarr.create_group("a.zarr", attributes={"title": "mine"})
    with pytest.raises(FileError, match="attributes of the group"):
        tt.save("a.zarr", ARRAY)


@pytest.mark.parametrize(
    "layout",
    [
        {"shards": (4, 4)},
        {"chunk_key_encoding": {"name": "default", "separator": "."}},
        {"zarr_format": 2},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    ],
)
def test_any_plain_store_is_replaced(cli, layout):
    zarr.create_array("a.zarr", data=ARRAY, chunks=(2, 2), **layout)
    for array in (np.array(3), ARRAY):
        tt.save("a.zarr", array)
    assert sorted(os.listdir("a.zarr")) == ["c", "zarr.json"]

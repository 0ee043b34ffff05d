"""NIfTI files are made and read back by nibabel."""

import gzip
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pytest

import tensortool as tt
from tensortool.errors import ShapeError
from tensortool.system.output import Output
from tests.cli.processes import COMMAND

TURN = np.array([[0.8, -0.6, 0, 0], [0.6, 0.8, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
AFFINE = TURN @ np.array([[-0.75, 0, 0, 90], [0, 0.75, 0, -120], [0, 0, 2.5, 30], [0, 0, 0, 1]])
SCANNER = np.diag([-0.75, 0.75, 2.5, 1])
SHAPE = (15, 12, 6)


def create(path, values=None, kind=nibabel.Nifti1Image):
    """By default a voxel holds the sum of its world coordinates, which linear filters preserve."""
    image = kind(world_sum(SHAPE, AFFINE) if values is None else values, AFFINE)
    image.set_qform(SCANNER, 1, update_affine=False)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 2
    image.to_filename(path)


def world_sum(shape, affine):
    indices = np.moveaxis(np.indices(shape), 0, -1)
    return nibabel.affines.apply_affine(affine, indices).sum(-1).astype("f4")


def test_slices_are_gathered_into_long_writes(cli, band_bytes, monkeypatch):
    values = np.arange(40 * 40 * 30, dtype="u2").reshape(40, 40, 30)
    create("a.nii.gz", values)
    band_bytes(1 << 15)
    positions, write_at = [], Output.write_at
    monkeypatch.setattr(Output, "write_at", lambda *a: positions.append(a[1]) or write_at(*a))
    assert cli("upsample a.nii.gz --scale-factor 1 -o b.npy").status == 0
    np.testing.assert_array_equal(np.load("b.npy"), values)
    assert len(positions) == 1


def test_a_heat_map_of_a_volume_has_its_colours_last(cli):
    create("a.nii", np.arange(24, dtype="u1").reshape(2, 3, 4))
    for output in ("b.nii", "b.npy"):
        assert cli(f"upsample a.nii --scale-factor 1 --colormap magma -o {output}").status == 0
    np.testing.assert_array_equal(nibabel.load("b.nii").dataobj[:, :, :, 0], np.load("b.npy"))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize(
    "resize",
    [
        "--size 9,17,8",
        "--scale-factor 1.3",
        "--size 9,17,8 --align-corners",
        "--spacing 1",
        "--spacing 0.76,1,2",
    ],
)
def test_a_result_lies_where_the_input_lay(cli, resize, suffix):
    create("a" + suffix)
    assert cli(f"upsample a{suffix} {resize} --mode trilinear -o b{suffix}").stderr == ""
    image, inner = nibabel.load("b" + suffix), np.s_[1:-1, 1:-1, 1:-1]
    expected = world_sum(image.shape, image.affine)
    np.testing.assert_allclose(image.get_fdata()[inner], expected[inner], atol=1e-4)
    between = image.get_qform() @ np.linalg.inv(image.affine)
    np.testing.assert_allclose(between, SCANNER @ np.linalg.inv(AFFINE), atol=1e-3)
    assert (image.header["qform_code"], image.header.get_xyzt_units()[0]) == (1, "mm")


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_a_series_in_bands_has_the_values_of_the_array(cli, band_bytes, suffix):
    values = np.random.default_rng(0).random((*SHAPE, 3), "f4")
    create("a" + suffix, values, nibabel.Nifti2Image)
    band_bytes(4096)
    cli(f"upsample a{suffix} --slice T=1:,W=2: --size 9,17,8 --mode trilinear -o b{suffix}")
    image = nibabel.load("b" + suffix)
    expected = tt.interpolate(values[2:, ..., 1:], (9, 17, 8), mode="trilinear", axes=(0, 1, 2))
    np.testing.assert_array_equal(image.dataobj, expected)
    assert (type(image), image.header.get_zooms()[3]) == (nibabel.Nifti2Image, 2)


def test_a_scan_and_its_labels_go_to_a_millimetre_and_back(cli):
    labels = (np.indices(SHAPE).sum(0) // 8).astype("u1")
    create("ct.nii.gz")
    create("seg.nii.gz", labels)
    cli("upsample ct.nii.gz --spacing 1 --mode trilinear -o ct1.nii.gz")
    cli("upsample seg.nii.gz --spacing 1 --mode trilinear --labels -o seg1.nii.gz")
    cli("upsample seg1.nii.gz --like ct.nii.gz --mode trilinear --labels -o back.nii.gz")
    ct, fine, back = map(nibabel.load, ("ct1.nii.gz", "seg1.nii.gz", "back.nii.gz"))
    assert (fine.shape, fine.header.get_zooms()) == ((11, 9, 15), (1, 1, 1))
    np.testing.assert_array_equal(ct.affine, fine.affine)
    np.testing.assert_allclose(back.affine, AFFINE, atol=1e-4)
    assert (np.asarray(back.dataobj) == labels).mean() > 0.9


def test_python_takes_spacing_and_like(tmp_path):
    create(tmp_path / "a.nii")
    x = tt.load(tmp_path / "a.nii")
    assert (x.names, x.unit) == (("W", "H", "D"), ("mm",) * 3)
    assert x.origin == pytest.approx(AFFINE[:3, 3])
    coarse = tt.interpolate(x, spacing=(1.1, 2.2, 5), mode="average")
    assert (coarse.shape, coarse.spacing) == ((10, 4, 3), (1.1, 2.2, 5))
    assert tt.interpolate(coarse, like=x, mode="cubic").spacing == pytest.approx(x.spacing)
    kept = tt.interpolate(x, spacing=1, recompute_scale_factor=True)
    assert np.multiply(kept.shape, kept.spacing) == pytest.approx(np.multiply(SHAPE, x.spacing))
    with pytest.raises(ShapeError, match="needs coordinates"):
        tt.interpolate(x.array, spacing=1)


def test_a_plane_keeps_its_place_and_values_are_scaled(cli):
    image = nibabel.Nifti1Image(np.ones(SHAPE, "i2"), AFFINE)
    image.header.set_slope_inter(0.5, -1024)
    image.to_filename("a.nii")
    cli("upsample a.nii --slice H=3 --scale-factor 1 -o b.nii")
    plane = nibabel.load("b.nii")
    assert (plane.shape, plane.get_fdata().max()) == ((15, 6), -1023.5)
    np.testing.assert_allclose(plane.affine @ (2, 5, 0, 1), AFFINE @ (2, 3, 5, 1), atol=1e-4)


def test_a_pipe_changes_nothing(tmp_path):
    create(tmp_path / "a.nii")
    resize = [*COMMAND, "upsample", "--scale-factor", "1"]
    piped = subprocess.check_output([*resize, "a.nii"], cwd=tmp_path)
    subprocess.run([*resize, "-o", "piped.nii"], input=piped, cwd=tmp_path, check=True)
    tt.save(tmp_path / "direct.nii", tt.load(tmp_path / "a.nii"))
    assert (tmp_path / "piped.nii").read_bytes() == (tmp_path / "direct.nii").read_bytes()


def test_the_suffix_is_one_in_a_directory(cli):
    Path("in").mkdir()
    create("in/a.nii.gz")
    cli("upsample in --scale-factor 2 --format npy -o arrays")
    cli("upsample in --like in -o same")
    assert np.load("arrays/a.npy").shape == (30, 24, 12)
    assert nibabel.load("same/a.nii.gz").shape == SHAPE


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-99], "truncated"),
        (lambda data: gzip.compress(data[:-99]), "truncated"),
        (lambda data: gzip.compress(data)[:-99], "damaged"),
        (lambda data: gzip.compress(data)[:-8] + bytes(8), "CRC check failed"),
        (lambda data: gzip.compress(b"some text"), "not NIfTI"),
    ],
)
def test_damage_is_refused(cli, damage, cause):
    create("a.nii")
    Path("a.nii").write_bytes(damage(Path("a.nii").read_bytes()))
    assert cause in cli("upsample a.nii --scale-factor 1 -o b.nii").stderr
    assert not Path("b.nii").exists()


def test_labels_with_no_mode_come_back_where_they_were(cli):
    labels = np.random.default_rng(0).integers(0, 9, SHAPE, "u1")
    create("a.nii", labels)
    cli("upsample a.nii --spacing 0.25,0.25,0.5 --labels -o fine.nii")
    fine = nibabel.load("fine.nii")
    centres = np.zeros(fine.shape, "u1")
    centres[1::3, 1::3, 2::5] = np.asarray(fine.dataobj)[1::3, 1::3, 2::5]
    nibabel.Nifti1Image(centres, None, fine.header).to_filename("centres.nii")
    cli("upsample centres.nii --spacing 0.75,0.75,2.5 --labels -o back.nii")
    np.testing.assert_array_equal(nibabel.load("back.nii").dataobj, labels)


@pytest.mark.parametrize(
    "arguments",
    [
        "a.nii --like bad.nii -o b.nii",
        "a.nii --like missing.nii -o b.nii",
        "a.nii --like missing.nii -o out/",
        "- --like - -o b.nii",
    ],
)
def test_errors_about_the_file_of_like_name_that_flag(cli, arguments):
    create("a.nii")
    Path("bad.nii").write_text("not a volume")
    errors = cli(f"upsample {arguments}").stderr
    assert "--like " in errors
    assert "--size-from" not in errors


def test_save_compresses_by_the_suffix(tmp_path):
    create(tmp_path / "a.nii")
    tt.save(tmp_path / "b.nii.gz", tt.load(tmp_path / "a.nii"))
    saved = nibabel.load(tmp_path / "b.nii.gz")
    np.testing.assert_array_equal(saved.dataobj, world_sum(SHAPE, AFFINE))


def test_float_labels_take_an_integer_dtype(cli):
    labels = np.random.default_rng(0).integers(0, 9, SHAPE, "u1")
    create("a.nii", labels.astype("f4"))
    cli("upsample a.nii --scale-factor 3 --mode trilinear --labels --dtype uint8 -o b.nii")
    fine = np.asarray(nibabel.load("b.nii").dataobj)
    np.testing.assert_array_equal(fine[1::3, 1::3, 1::3], labels, strict=True)
    create("many.nii", labels + np.float32(300))
    assert "uint8" in cli("upsample many.nii --size 8 --labels --dtype uint8 -o c.nii").stderr
    assert not Path("c.nii").exists()


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("colours", ["RGB", "RGBA"])
@pytest.mark.parametrize("shape", [(5, 4), (5, 4, 3), (5, 1, 3, 2), (5, 4, 3, 1, 2)])
def test_colour_voxels_stay_colour_voxels(cli, band_bytes, shape, colours, suffix):
    values = np.random.default_rng(0).integers(0, 256, (*shape, len(colours)), np.uint8)
    voxels = values.view([(name, "u1") for name in colours])[..., 0]
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), f"in{suffix}")
    np.testing.assert_array_equal(tt.load(f"in{suffix}").array, values)
    tt.save(f"copy{suffix}", tt.load(f"in{suffix}"))
    band_bytes(256)
    assert cli(f"upsample copy{suffix} --scale-factor 2 --mode nearest -o out{suffix}").status == 0
    for axis in range(min(len(shape), 3)):
        voxels = voxels.repeat(2, axis)
    np.testing.assert_array_equal(nibabel.load(f"out{suffix}").dataobj[...], voxels, strict=True)


def test_a_size_from_a_scan_says_that_it_brings_no_coordinates(cli):
    nibabel.save(nibabel.Nifti1Image(np.ones((4, 5, 6), "f4"), 3 * np.eye(4)), "ct.nii")
    np.save("a.npy", np.ones((8, 10, 12), "f4"))
    said = cli("resize a.npy --layout WHD --size-from ct.nii -o b.nii").stderr
    assert "none of its coordinates" in said

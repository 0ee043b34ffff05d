"""Values lie where the header says, as each field's own reader sees them."""

import itertools
import random

import nibabel
import numpy as np
import pytest
import rasterio
import zarr

import tensortool as tt
from tensortool.plan.conventions import CONVENTION_NAMES, convention_named

SPACING, ORIGIN = 2.0, 100.0


class Nifti:
    suffix, axes = "nii", "0,1"

    def write(path, values, spacing=SPACING, origin=ORIGIN):
        affine = np.diag([spacing, spacing, 1, 1.0])
        affine[:2, 3] = origin
        nibabel.save(nibabel.Nifti1Image(values[..., None], affine), path)

    def read(path):
        """Return the values, and the spacing and the first centre along each axis."""
        scan = nibabel.load(path)
        return scan.get_fdata()[..., 0], np.diag(scan.affine)[:2], scan.affine[:2, 3]


class GeoTiff:
    suffix, axes = "tif", "H,W"

    def write(path, values, spacing=SPACING, origin=ORIGIN, **options):
        bands, edge = values.reshape(-1, *values.shape[-2:]), origin - spacing / 2
        options["transform"] = rasterio.Affine(spacing, 0, edge, 0, spacing, edge)
        with rasterio.open(
            path, "w", "GTiff", *bands.shape[::-1], "EPSG:32633", dtype=values.dtype, **options
        ) as file:
            file.write(bands)

    def read(path):
        with rasterio.open(path) as file:
            return file.read(1), (file.transform.e, file.transform.a), file.xy(0, 0)[::-1]


class OmeZarr:
    suffix, axes = "ome.zarr", "H,W"

    def write(path, values, spacing=SPACING, origin=ORIGIN):
        group = zarr.open_group(path, mode="w")
        group.create_array("0", data=values, dimension_names=["y", "x"])
        moves = [
            {"type": "scale", "scale": [spacing] * 2},
            {"type": "translation", "translation": [origin] * 2},
        ]
        axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
        level = {"path": "0", "coordinateTransformations": moves}
        group.attrs["ome"] = {
            "version": "0.5",
            "multiscales": [{"axes": axes, "datasets": [level]}],
        }

    def read(path):
        group = zarr.open_group(path, mode="r")
        (level,) = group.attrs["ome"]["multiscales"][0]["datasets"]
        moves = {move["type"]: move[move["type"]] for move in level["coordinateTransformations"]}
        return group[level["path"]][:], moves["scale"], moves.get("translation", (0, 0))


SIZES = [
    "--size=12,10",
    "--size=25,131",
    "--scale-factor=0.3",
    "--scale-factor=1/5",
    "--scale-factor=2.5,1.01",
    "--short-side=16",
    "--long-side=150",
    "--fit=15,none",
    "--multiple-of=8 --max-pixels=700",
    "--size=20,200 --shrink-only",
    "--size-from=grid",
]
GRIDS = [
    "--spacing=7",
    "--spacing=0.8,none",
    "--spacing=12 --recompute-scale-factor",
    "--like=grid",
]


def filters(name):
    """Spell each resize that a convention has."""
    for convention, (mode, align_corners, antialias) in convention_named(name).candidates(()):
        flags = [f"--convention={name}", f"--mode={mode}"]
        flags += [f"--attribute={attribute}" for attribute in convention.spell()]
        yield flags + ["--align-corners"] * bool(align_corners) + ["--antialias"] * antialias


def cases(draw):
    for name in CONVENTION_NAMES:
        every = list(filters(name))
        if len(every) > 20:  # ONNX's blends differ mostly at the edges
            nearest = [flags for flags in every if "--mode=nearest" in flags]
            every = draw.sample(nearest, 6) + draw.sample(every, 4)
        yield from ((flags, draw.choice(SIZES)) for flags in every)
    yield from (([], size) for size in SIZES + GRIDS)
    for mode in ("nearest", "linear", "cubic", "average", "nearest,linear", "average,nearest"):
        yield from (([f"--mode={mode}"], size) for size in (draw.choice(SIZES), draw.choice(GRIDS)))


@pytest.mark.parametrize("kind", [Nifti, GeoTiff, OmeZarr])
def test_a_ramp_lies_where_the_header_says(cli, kind):
    draw, out = random.Random(kind.suffix), f"out.{kind.suffix}"
    for axis, ramp in enumerate(np.indices((60, 70), np.float64)):
        kind.write(f"{axis}.{kind.suffix}", ORIGIN + SPACING * ramp)
    kind.write(f"grid.{kind.suffix}", np.zeros((11, 13)), spacing=7.5, origin=117.0)
    for flags, size in cases(draw):
        axis, size = draw.randrange(2), size.replace("grid", f"grid.{kind.suffix}").split()
        job = f"{axis}.{kind.suffix}", f"--axes={kind.axes}", *flags, *size
        done = cli("upsample", *job, "-o", out, "--overwrite")
        assert done.status == 0, (job, done.stderr)
        values, spacings, origins = kind.read(out)
        centre = origins[axis] + spacings[axis] * (values.shape[axis] - 1) / 2
        assert abs(values.mean() - centre) <= SPACING / 2 + 1e-4, job


@pytest.mark.parametrize("convention", ["torch", "opencv", "tensorflow-1"])
@pytest.mark.parametrize("length", [20, 24, 90])
def test_a_shifted_nearest_keeps_its_values_and_tells_its_shift(cli, convention, length):
    ramp = ORIGIN + SPACING * np.indices((60, 60), np.float64)[0]
    Nifti.write("a.nii", ramp)
    options = {"size": length, "mode": "nearest", "convention": convention}
    tt.save("b.nii", tt.interpolate(tt.load("a.nii"), axes=(0, 1), **options))
    values, spacings, origins = Nifti.read("b.nii")
    np.testing.assert_array_equal(values, tt.interpolate(ramp, **options))
    assert values.mean() == pytest.approx(origins[0] + spacings[0] * (length - 1) / 2, abs=0.03)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_like_flips_and_swaps_axes(cli, order):
    angle, affine = 0.3, np.diag([1.0, 2, 3, 1])
    affine[:2, :2] = [[np.cos(angle), -2 * np.sin(angle)], [np.sin(angle), 2 * np.cos(angle)]]
    affine[:3, 3] = 5, -7, 11
    scan = nibabel.Nifti1Image(np.arange(120, dtype="u1").reshape(4, 5, 6), affine)
    nibabel.save(scan, "a.nii")
    for signs in itertools.product((1, -1), repeat=3):
        turned = scan.as_reoriented(np.array([order, signs]).T)
        nibabel.save(turned, "b.nii.gz")
        for source, grid, wanted in ("a.nii", "b.nii.gz", turned), ("b.nii.gz", "a.nii", scan):
            done = cli("upsample", source, "--like", grid, "--mode=linear", "-o", "c.nii")
            assert (done.status, done.stderr) == (0, "")
            result = nibabel.load("c.nii", mmap=False)
            np.testing.assert_array_equal(result.dataobj, wanted.dataobj)
            np.testing.assert_allclose(result.affine, wanted.affine, atol=1e-4)


@pytest.mark.parametrize("turn", [(1, 0, 0, 0, -1, 6), (0, 1, 0, 1, 0, 0), (0, -1, 6, 1, 0, 0)])
def test_like_turns_a_raster(cli, turn):
    values = np.arange(36, dtype="u1").reshape(6, 6)
    GeoTiff.write("a.tif", values)
    GeoTiff.write("grid.tif", values)
    with rasterio.open("grid.tif", "r+") as file:
        file.transform = transform = file.transform @ rasterio.Affine(*turn)
    assert cli("upsample a.tif --like grid.tif -o b.tif").stderr == ""
    with rasterio.open("a.tif") as before, rasterio.open("b.tif") as after:
        assert after.transform.almost_equals(transform)
        for (row, column), value in np.ndenumerate(after.read(1)):
            assert value == values[before.index(*after.xy(row, column))]


@pytest.mark.parametrize("length", [300, 301, 302, 303])
def test_a_spacing_is_undone_without_losing_a_slice(cli, length):
    Nifti.write("a.nii", np.ones((length, 8), "u1"), spacing=0.5)
    cli("upsample", "a.nii", "--spacing=2,2,none", "-o", "b.nii")
    done = cli("upsample", "b.nii", "--like=a.nii", "-o", "c.nii")
    assert (done.status, done.stderr) == (0, "")
    np.testing.assert_array_equal(Nifti.read("c.nii")[0], np.ones((length, 8)))


@pytest.mark.parametrize("mode", ["average", "linear", "lanczos", "average,cubic"])
def test_a_geotiffs_alpha_marks_holes(cli, mode):
    inside = np.indices((40, 40))[1] > 12
    bands = np.where(inside, np.reshape([200, 0, 90, 255], (4, 1, 1)), [[[7]], [[7]], [[7]], [[0]]])
    GeoTiff.write("a.tif", bands.astype("u1"), photometric="RGB", alpha="YES")
    assert cli("upsample", "a.tif", "--size=16", f"--mode={mode}", "-o", "b.tif").status == 0
    with rasterio.open("b.tif") as file:
        pixels, mask = file.read().transpose(1, 2, 0), file.dataset_mask()
    np.testing.assert_array_equal(mask, 255 * (np.indices((16, 16))[1] >= 5))
    assert np.unique(pixels[mask > 0], axis=0).tolist() == [[200, 0, 90, 255]]


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("mode", ["average", "trilinear", "lanczos", "nearest,cubic,average"])
def test_declared_labels_are_voted_on(cli, dtype, mode):
    labels = np.where(np.indices((16, 16, 16)).sum(axis=0) > 20, 40, 2).astype(dtype)
    scan = nibabel.Nifti1Image(labels, np.eye(4))
    scan.header.set_intent("label")
    nibabel.save(scan, "a.nii")
    assert cli("upsample", "a.nii", "--size=7", f"--mode={mode}", "-o", "b.nii").status == 0
    result = np.asarray(nibabel.load("b.nii").dataobj)
    assert (np.unique(result).tolist(), result.dtype) == ([2, 40], dtype)

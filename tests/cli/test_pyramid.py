"""Pyramids, as zarr, tifffile and GDAL read them."""

import collections
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image

import tensortool as tt
from tensortool.execute.bands import cascade
from tensortool.formats.zarr_chunks import ZarrSource

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def noise(*shape, dtype="uint16"):
    return np.random.default_rng(0).integers(1, 250, shape).astype(dtype)


def mean_of(values, shape):
    """Each output is the mean of the equal share of the input that it covers."""
    values = values.astype(float)
    for axis, (old, new) in enumerate(zip(values.shape, shape, strict=True)):
        if old != new:
            edges, samples = np.arange(new + 1)[:, None] * old / new, np.arange(old)
            shares = (np.minimum(edges[1:], samples + 1) - np.maximum(edges[:-1], samples)).clip(0)
            values = np.moveaxis(np.tensordot(shares * new / old, values, (1, axis)), 0, axis)
    return values


def assert_means(levels, first):
    np.testing.assert_array_equal(levels[0], first)
    for before, level in itertools.pairwise(levels):
        assert level.dtype == first.dtype
        np.testing.assert_allclose(level, mean_of(before, level.shape), atol=0.501)


def ome(path):
    attributes = zarr.open_group(path, mode="r").attrs.asdict()
    return attributes.get("ome", attributes)


def zarr_levels(path):
    datasets = ome(path)["multiscales"][0]["datasets"]
    return [zarr.open_array(f"{path}/{each['path']}", mode="r") for each in datasets]


def write_image(path, values, names, scale=None, chunks="auto", **more):
    kinds = {"t": "time", "c": "channel"}
    axes = [{"name": name, "type": kinds.get(name, "space")} for name in names]
    changes = [{"type": "scale", "scale": scale or [1] * len(names)}]
    image = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": changes}]}
    group = zarr.create_group(
        path, attributes={"ome": {"version": "0.5", "multiscales": [image], **more}}
    )
    group.create_array("0", data=values, chunks=chunks, dimension_names=list(names))


def add_labels(path, name, values):
    zarr.create_group(f"{path}/labels", attributes={"ome": {"version": "0.5", "labels": [name]}})
    colors = {"image-label": {"colors": [{"label-value": 9, "rgba": [255, 0, 0, 255]}]}}
    write_image(f"{path}/labels/{name}", values, "yx", **colors)


def write_raster(path, bands, mask=None, colors=None, **settings):
    count, height, width = bands.shape
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **grid, **settings
    ) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
        if colors:
            file.write_colormap(1, colors)


def succeed(result):
    assert result.status == 0, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("in.npy", "--chunks 8,16,16"),
        ("in.zarr", "--chunks 1,32,32 --ome-version 0.4"),
        ("in.zarr", "--chunks 3,17,19 --threads 3"),
        ("in.npy", "--chunks 4,16,16 --shards 8,16,32"),
        ("-", "--chunks 5,16,16"),
    ],
)
def test_each_level_is_the_mean_of_the_one_before(cli, band_bytes, flags, source):
    band_bytes(32 << 10)
    values = noise(13, 45, 51)
    np.save("in.npy", values)
    zarr.create_array("in.zarr", data=values, chunks=(5, 16, 16))
    piped = Path("in.npy").read_bytes()
    succeed(cli(f"pyramid {source} --layout ZHW --levels 4 -o out.zarr {flags}", stdin=piped))
    levels = [each[...] for each in zarr_levels("out.zarr")]
    assert [each.shape for each in levels] == [(13, 45, 51), (7, 23, 26), (4, 12, 13), (2, 6, 7)]
    assert_means(levels, values)


def test_values_lie_where_the_scale_and_translation_say(cli):
    positions = np.broadcast_to(np.arange(101, dtype="float32") * 0.5, (37, 101))
    write_image("in.zarr", positions, "yx", [0.5, 0.5])
    succeed(cli("pyramid in.zarr --levels 4 -o out.zarr"))
    datasets = ome("out.zarr")["multiscales"][0]["datasets"]
    for level, dataset in zip(zarr_levels("out.zarr"), datasets, strict=True):
        scale, translation = (
            each[each["type"]][1] for each in dataset["coordinateTransformations"]
        )
        centres = translation + scale * np.arange(level.shape[1])
        np.testing.assert_allclose(level[0], centres, atol=scale / 10)
        assert scale * level.shape[1] == pytest.approx(101 * 0.5)


def test_thick_slices_wait_and_chunks_hold_one_time_and_channel(cli):
    write_image("in.zarr", noise(2, 3, 8, 64, 64), "tczyx", [1, 1, 2, 0.5, 0.5])
    succeed(cli("pyramid in.zarr --chunks 8 -o out.zarr"))
    levels = zarr_levels("out.zarr")
    assert [each.shape[2:] for each in levels] == [(8, 64, 64), (8, 32, 32), (8, 16, 16), (4, 8, 8)]
    succeed(cli("pyramid in.zarr --levels 2 --axes Z -o out.zarr"))
    assert [each.chunks for each in zarr_levels("out.zarr")] == [(1, 1, n, 64, 64) for n in (8, 4)]


def test_version_04_is_zarr_2_with_nested_chunks(cli):
    channels = [{"label": "DAPI", "color": "0000FF", "window": {"start": 1, "end": 9}}]
    write_image("in.zarr", noise(1, 40, 40), "cyx", omero={"channels": channels})
    succeed(cli("pyramid in.zarr --chunks 16 --ome-version 0.4 -o out.zarr"))
    attributes = json.loads(Path("out.zarr/.zattrs").read_text())
    assert attributes["multiscales"][0]["version"] == "0.4"
    assert attributes["omero"]["channels"][0]["label"] == "DAPI"
    assert Path("out.zarr/1/0/1/1").is_file()
    assert not list(Path("out.zarr").rglob("zarr.json"))


def test_a_large_input_is_read_once_and_little_waits(cli, band_bytes, monkeypatch):
    band_bytes(16 << 10)
    values = noise(31, 127, 129)
    zarr.create_array("in.zarr", data=values, chunks=(8, 16, 16))
    reads, waiting = collections.Counter(), []
    read, gather = ZarrSource.read, cascade._Feed._gather

    def counted(self, box, out=None):
        reads[str(box)] += 1
        return read(self, box, out)

    def measured(self, *arguments):
        waiting.append(self._waiting_bytes)
        return gather(self, *arguments)

    monkeypatch.setattr(ZarrSource, "read", counted)
    monkeypatch.setattr(cascade._Feed, "_gather", measured)
    flags = "--layout ZHW --no-labels --chunks 8,16,16 --max-memory 256K --threads 1"
    succeed(cli(f"pyramid in.zarr {flags} -o out.zarr"))
    assert (len(reads), max(reads.values())) == (4 * 8 * 9, 1)
    assert max(waiting) < values.nbytes / 10
    assert_means([each[...] for each in zarr_levels("out.zarr")], values)


def test_chunks_that_do_not_line_up_are_decoded_once(cli, band_bytes, monkeypatch):
    band_bytes(32 << 10)
    values, sizes, read = noise(50, 90, 90), [], ZarrSource.read
    zarr.create_array("in.zarr", data=values, chunks=(20, 20, 20))
    monkeypatch.setattr(
        ZarrSource, "read", lambda *box: sizes.append(read(*box).size) or read(*box)
    )
    succeed(cli("pyramid in.zarr --layout ZHW --no-labels --chunks 16 -o out.zarr"))
    assert sum(sizes) == values.size
    assert_means([each[...] for each in zarr_levels("out.zarr")], values)


@pytest.mark.parametrize("source", ["in.zarr", "-"])
def test_chunks_are_thin_where_whole_planes_would_not_fit(cli, source):
    values = noise(40, 200, 200)
    np.save("in.npy", values)
    zarr.create_array("in.zarr", data=values, chunks=(1, 200, 200))
    job = f"pyramid {source} --layout ZHW --no-labels --levels 3 --max-memory 1M -o out.zarr"
    succeed(cli(job, stdin=Path("in.npy").read_bytes()))
    levels = zarr_levels("out.zarr")
    assert levels[0].chunks[0] == 4
    assert_means([each[...] for each in levels], values)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_label_images_get_pyramids_by_majority(cli, version):
    labels = np.tile(np.array([[1, 9], [9, 9]], "uint8"), (16, 16))
    write_image("in.zarr", noise(2, 32, 32), "cyx")
    add_labels("in.zarr", "cells", labels)
    for _ in range(2):  # the second time over itself
        said = succeed(cli(f"pyramid in.zarr --chunks 1,8,8 --ome-version {version} -o out.zarr"))
    assert "label" not in said
    assert ome("out.zarr/labels")["labels"] == ["cells"]
    assert ome("out.zarr/labels/cells")["image-label"]["colors"][0]["label-value"] == 9
    first, *others = zarr_levels("out.zarr/labels/cells")
    np.testing.assert_array_equal(first, labels)
    assert [np.unique(each).tolist() for each in others] == [[9], [9]]
    write_image("in.zarr/labels/unlisted", labels, "yx")
    assert "'labels/unlisted'" in succeed(cli("pyramid in.zarr -o other.zarr"))
    assert "its label images" in succeed(cli("pyramid in.zarr -o out.ome.tif"))


@pytest.mark.parametrize("added", ["notes.txt", "1/notes.txt", "labels"])
def test_what_a_user_added_to_an_output_is_never_removed(cli, added):
    write_image("in.zarr", noise(32, 32), "yx")
    succeed(cli("pyramid in.zarr --levels 3 -o out.zarr"))
    if added == "labels":
        add_labels("out.zarr", "mine", noise(32, 32))
    else:
        Path("out.zarr", added).write_text("mine")
    before = sorted(Path().rglob("*"))
    assert "would lose" in cli("pyramid in.zarr --levels 2 -o out.zarr --overwrite").stderr
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("output", ["out.zarr", "out.tif"])
def test_a_damaged_input_leaves_no_output(cli, band_bytes, output):
    band_bytes(16 << 10)
    write_image("in.zarr", noise(200, 200), "yx", chunks=(32, 32))
    Path("in.zarr/0/c/6/6").write_bytes(b"damaged")
    assert cli(f"pyramid in.zarr --no-labels --chunks 32 -o {output}").status == 1
    assert [each.name for each in Path().iterdir()] == ["in.zarr"]


@pytest.mark.parametrize("flags", ["", "--compression 0"])
def test_a_cog_has_true_overviews_behind_its_tags(cli, band_bytes, flags):
    band_bytes(64 << 10)
    bands = noise(3, 301, 203)
    write_raster("in.tif", bands)
    succeed(cli(f"pyramid in.tif --chunks 64 -o cog.tif {flags}"))
    with rasterio.open("in.tif") as given, rasterio.open("cog.tif") as cog:
        assert cog.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (cog.crs, cog.transform, cog.overviews(1)) == (given.crs, given.transform, [2, 4, 8])
        levels = [cog.read()]
        for number in range(3):
            with rasterio.open("cog.tif", overview_level=number) as overview:
                assert overview.bounds == pytest.approx(given.bounds)
                levels.append(overview.read())
    assert_means(levels, bands)
    with tifffile.TiffFile("cog.tif") as file:
        offsets = [offset for page in reversed(file.pages) for offset in page.dataoffsets]
        assert offsets == sorted(offsets)
        assert max(page.offset for page in file.pages) < offsets[0]


@pytest.mark.parametrize("marked_by", ["nodata", "mask"])
def test_holes_stay_holes_and_do_not_spread(cli, marked_by):
    bands = np.full((1, 64, 64), 100, "uint8")
    bands[:, :, :17] = 0
    holes = {"nodata": 0} if marked_by == "nodata" else {"mask": bands[0] > 0}
    write_raster("in.tif", bands, **holes)
    succeed(cli("pyramid in.tif --no-labels --chunks 16 -o cog.tif"))
    for number, width in enumerate((8, 4)):
        with rasterio.open("cog.tif", overview_level=number) as overview:
            level = overview.read(1, masked=True)
        assert level.mask[:, :width].all()
        assert (level.filled(0)[:, width:] == 100).all()
    for output in ("out.ome.tif", "out.zarr"):
        for _ in range(2):  # the second time finds it done
            succeed(cli(f"pyramid in.tif --no-labels --chunks 16 --skip-existing -o {output}"))
        succeed(cli(f"resize {output} --key 1 --scale-factor 1 --no-labels -o back.tif"))
        with rasterio.open("back.tif") as back:
            level = back.read(1, masked=True)
        assert level.mask[:, :8].all()
        assert (level.filled(0)[:, 8:] == 100).all()


def test_a_colour_table_stays_and_its_classes_are_voted_on(cli):
    classes = np.tile(np.array([[1, 9], [9, 9]], "uint8"), (1, 16, 16))
    write_raster("in.tif", classes, colors={1: (255, 0, 0), 9: (0, 0, 255)})
    succeed(cli("pyramid in.tif --chunks 16 -o cog.tif"))
    with rasterio.open("cog.tif", overview_level=0) as overview:
        assert (overview.read() == 9).all()
        assert overview.colormap(1)[9] == (0, 0, 255, 255)
    assert "palette" not in succeed(cli("pyramid in.tif --chunks 16 -o out.zarr"))
    assert ome("out.zarr")["image-label"]["colors"][9]["rgba"] == [0, 0, 255, 255]


@pytest.mark.parametrize("output", ["out.zarr", "out.tif"])
def test_colours_are_weighted_by_alpha(cli, band_bytes, output):
    band_bytes(4 << 10)
    pixels = np.zeros((64, 64, 4), "uint8")
    pixels[:, ::2], pixels[:, 1::2] = (200, 0, 0, 254), (0, 200, 0, 0)
    Image.fromarray(pixels).save("in.png")
    succeed(cli(f"pyramid in.png --no-labels --chunks 16 -o {output}"))
    level = tt.load(output, key="2")
    pixels = np.moveaxis(level.array, level.names.index("C"), -1)
    assert (pixels == (200, 0, 0, 127)).all()


def test_ome_tiff_has_each_planes_levels_in_subifds(cli, band_bytes):
    band_bytes(16 << 10)
    values = noise(3, 2, 70, 45)
    described = {"axes": "ZCYX", "PhysicalSizeX": 0.25, "Channel": {"Name": ["DAPI", "GFP"]}}
    tifffile.imwrite("in.ome.tif", values, photometric="minisblack", metadata=described)
    succeed(cli("pyramid in.ome.tif --chunks 32 -o out.ome.tif"))
    with tifffile.TiffFile("out.ome.tif") as file:
        assert [len(page.subifds) for page in file.pages] == [2] * 6
        assert 'Name="GFP"' in file.ome_metadata
        assert 'PhysicalSizeX="0.25"' in file.ome_metadata
        levels = [level.asarray() for level in file.series[0].levels]
    assert [each.shape for each in levels] == [(3, 2, 70, 45), (3, 2, 35, 23), (3, 2, 18, 12)]
    assert_means(levels, values)


def test_a_directory_resumes_and_tells_another_jobs_outputs(cli):
    Path("in").mkdir()
    write_raster("in/a.tif", noise(1, 40, 40))
    Image.fromarray(noise(40, 40, 3, dtype="uint8")).save("in/b.png")
    job = "pyramid in -o out/ --chunks 16 --skip-existing"
    succeed(cli(job))
    assert sorted(each.name for each in Path("out").iterdir()) == ["a.tif", "b.ome.zarr"]
    shown = ome("out/b.ome.zarr")["omero"]["channels"]
    assert [each["color"] for each in shown] == ["FF0000", "00FF00", "0000FF"]
    assert "2 skipped" in succeed(cli(job))
    Path("out/b.ome.zarr/2/c/0/0/0").unlink()
    assert "1 file written" in succeed(cli(job))
    assert cli(job, "--levels", 2).stderr.count("is 3, but this job writes 2") == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-o out.png", "PNG cannot hold a pyramid"),
        ("", "NPY cannot hold a pyramid"),
        ("--format tiff", "cannot go to a pipe"),
        ("-o out.zarr --chunks 2,16,16", "one time point and one channel"),
        ("-o out.zarr --chunks 1,1,16,16", "has 4 lengths"),
        ("-o out.zarr --chunks 16 --shards 24", "not made of whole chunks"),
        ("-o out.zarr --shards 32 --ome-version 0.4", "0.4 has no shards"),
        ("-o out.zarr --axes C", "only spatial axes"),
        ("-o out.tif --chunks 20", "multiples of 16"),
        ("-o out.tif --shards 32", "--shards is for OME-Zarr"),
        ("-o out.tif --axes W", "halve H and W"),
        ("-o out.zarr --levels 8", "give --levels 7 or fewer"),
    ],
)
def test_what_cannot_be_written_is_refused_by_name(cli, flags, cause):
    np.save("in.npy", noise(2, 40, 40))
    result = cli(f"pyramid in.npy {flags}")
    assert result.status != 0
    assert cause in result.stderr
    assert [each.name for each in Path().iterdir()] == ["in.npy"]


def test_python_takes_an_array_or_a_path(tmp_path):
    values, first, second = noise(40, 50), tmp_path / "a.zarr", tmp_path / "b.ome.tif"
    assert tt.pyramid(values, first, chunks=16) == [(40, 50), (20, 25), (10, 13)]
    assert_means([each[...] for each in zarr_levels(first)], values)
    assert tt.pyramid(first, second, levels=2) == [(40, 50), (20, 25)]
    assert_means([tifffile.imread(second, level=level) for level in (0, 1)], values)
    with pytest.raises(tt.TensorToolError, match="would replace it"):
        tt.pyramid(first, first)
    with pytest.raises(tt.TensorToolError, match="is no path"):
        tt.pyramid(values, first, key="0")


def test_a_mask_and_a_nodata_value_both_mark_holes(tmp_path):
    masked = np.ma.masked_equal(np.array([[1, 10, 0, 20]] * 4, "u1"), 1)
    tt.pyramid(masked, tmp_path / "a.tif", levels=2, nodata=0, labels=False)
    assert tt.load(tmp_path / "a.tif").array.tolist() == [[None, 10, None, 20]] * 4
    assert tifffile.imread(tmp_path / "a.tif", level=1).tolist() == [[10, 20]] * 2


@pytest.mark.parametrize("has_labels", [False, True])
def test_a_store_of_several_arrays_is_not_rewritten_in_place(cli, has_labels):
    write_image("in.zarr", noise(32, 32), "yx")
    job = "pyramid in.zarr --levels 3 -o in.zarr --overwrite"
    if has_labels:
        add_labels("in.zarr", "cells", noise(32, 32))
    else:
        succeed(cli(job))
    before = sorted(Path().rglob("*"))
    result = cli(job)
    assert (result.status, sorted(Path().rglob("*"))) == (1, before)
    assert "has several levels, or label images, is not rewritten in place" in result.stderr


def test_a_resume_keeps_a_plain_store_of_the_same_shape(cli):
    np.save("in.npy", noise(32, 32))
    zarr.create_array("out.zarr", data=noise(32, 32)[::-1])
    result = cli("pyramid in.npy --no-labels -o out.zarr --skip-existing")
    assert (result.status, "--overwrite" in result.stderr) == (1, True)
    np.testing.assert_array_equal(zarr.open_array("out.zarr"), noise(32, 32)[::-1])

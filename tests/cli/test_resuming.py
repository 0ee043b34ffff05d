"""--skip-existing keeps only what this job would have written."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensortool.formats.registry import FORMAT_NAMES
from tests.cli.arrays import noise
from tests.cli.processes import shell

LONG_AGO = (1e9, 1e9)
ARRAYS = {
    "grey": (noise(9, 12, dtype=np.uint8), ""),
    "colour": (noise(9, 12, 3, dtype=np.uint8), "--layout HWC"),
    "planes": (noise(3, 9, 12, dtype=np.uint8), "--layout CHW"),
    "bare batch": (noise(1, 3, 9, 12, dtype=np.uint8), ""),
    "opaque": (np.full((9, 12, 4), 255, np.uint8), "--layout HWC"),
    "frames": (noise(5, 9, 12, dtype=np.uint8), "--layout NHW"),
    "floats": (noise(9, 12), ""),
    "bool": (noise(9, 12) > 0.5, ""),
    "heat with holes": (np.where(noise(9, 12) > 0.5, np.nan, 1), "--colormap viridis"),
}


def report():
    lines = map(json.loads, Path("log").read_text().splitlines())
    return {line.pop("input"): line for line in lines}


def status(cli, line):
    cli(f"{line} --skip-existing --report log")
    (outcome,) = report().values()
    return outcome["status"]


@pytest.mark.parametrize("format", [*FORMAT_NAMES, "ome.tif", "ome.zarr"])
def test_every_format_is_known_as_done_cut_or_of_another_shape(cli, format):
    output, written = f"y.{format}", 0
    for name, (array, flags) in ARRAYS.items():
        np.save("x.npy", array)
        line = f"upsample x.npy {flags} -o {output} --size"
        if cli(f"{line} 20,30").status:
            continue
        written += 1
        assert status(cli, f"{line} 20,30") == "skipped", name
        assert status(cli, f"{line} 30,20") == "failed", name
        if os.path.isfile(output):
            whole = Path(output).read_bytes()
            for size in (0, len(whole) // 2, len(whole) - 3):
                os.truncate(output, size)
                assert status(cli, f"{line} 20,30") == "ok", (name, size)
                assert os.path.getsize(output) == len(whole)
    assert written


@pytest.mark.parametrize("other", ["--size 5", "--size 4 --dtype float32", "--size 4 --format png"])
def test_another_job_s_output_is_kept_and_fails(cli, other):
    np.save("x.npy", noise(8, 8, dtype=np.uint8))
    cli("upsample x.npy --size 4 -o y")
    before = Path("y").read_bytes()
    result = cli(f"upsample x.npy {other} -o y --skip-existing")
    assert (result.status, "--overwrite" in result.stderr) == (1, True)
    assert Path("y").read_bytes() == before


def with_trailer(path, size):
    Image.new("L", size).save(path)
    with open(path, "ab") as file:
        file.write(b"the video of a motion photo")


OTHER_FILES = {
    "text.npy": lambda path: Path(path).write_text("my notes"),
    "sparse.npy": lambda path: Path(path).write_bytes(bytes(4096) + b"data"),
    "pickle.npy": lambda path: np.save(path, {"loss": 0.1}),
    "cut-png.npy": lambda path: Path(path).write_bytes(b"\x89PNG\r\n\x1a\n"),
    "several.npz": lambda path: np.savez(path, a=noise(4, 4), b=noise(4, 4)),
    "motion.jpg": lambda path: with_trailer(path, (9, 9)),
    "alike.png": lambda path: with_trailer(path, (4, 4)),
}


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("name", OTHER_FILES)
def test_an_unreadable_file_that_is_no_cut_output_is_kept(cli, name, is_old):
    np.save("x.npy", noise(8, 8, dtype=np.uint8))
    OTHER_FILES[name](name)
    if is_old:
        os.utime(name, LONG_AGO)
    before = Path(name).read_bytes()
    result = cli(f"upsample x.npy --size 4 -o {name} --skip-existing")
    assert (result.status, "--overwrite" in result.stderr) == (1, True)
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("name", ["y.npy", "where.npy", "peaks.csv", "batch.npy"])
def test_any_one_output_is_kept_if_it_is_text_and_redone_if_it_is_zeros(cli, pictures, name):
    line = "adaptive-maxpool in/a.png --size 2 --indices where.npy --peaks peaks.csv -o y.npy"
    if name == "batch.npy":
        line = "prepare in --size 4 -o batch.npy"
    Path(name).write_text("my notes")
    assert (cli(line, "--skip-existing").status, Path(name).read_text()) == (1, "my notes")
    Path(name).write_bytes(bytes(500))
    assert cli(line, "--skip-existing").status == 0
    assert Path(name).read_bytes()[0]


@pytest.mark.parametrize("changed", ["x.npy", "size.npy", "colours.png"])
def test_an_output_older_than_any_input_is_redone(cli, changed):
    np.save("x.npy", noise(8, 8, dtype=np.uint8))
    np.save("size.npy", noise(4, 4))
    Image.new("P", (2, 2)).save("colours.png")
    line = "upsample x.npy --size-from size.npy --palette-from colours.png -o y.png"
    cli(line)
    for name in {"x.npy", "size.npy", "colours.png", "y.png"} - {changed}:
        os.utime(name, LONG_AGO)
    assert [status(cli, line), status(cli, line)] == ["ok", "skipped"]


def test_a_store_is_as_new_as_its_newest_chunk(cli):
    np.save("x.npy", noise(8, 8))
    cli("upsample x.npy --size 8 -o x.zarr")
    cli(line := "upsample x.zarr --size 4 -o y.npy")
    for path in ("y.npy", "x.zarr", "x.zarr/zarr.json"):
        os.utime(path, LONG_AGO)
    assert status(cli, line) == "ok"


@pytest.mark.parametrize("cut", ["where.npy", "peaks.csv"])
def test_an_index_map_and_a_table_must_be_whole_too(cli, cut):
    np.save("x.npy", noise(8, 8))
    cli(line := "adaptive-maxpool x.npy --size 2 --indices where.npy --peaks peaks.csv -o y.npy")
    assert status(cli, line) == "skipped"
    os.truncate(cut, os.path.getsize(cut) - 2)
    assert status(cli, line) == "ok"


@pytest.fixture
def pictures(cli):
    os.mkdir("in")
    for name, size in {"a": (30, 20), "b": (20, 40), "c": (8, 8)}.items():
        Image.new("RGB", size, "red").save(f"in/{name}.png")


@pytest.mark.parametrize("output", ["out/", "batch.npy"])
def test_a_resumed_report_is_complete(cli, pictures, output):
    line = f"prepare in --long-side 16 --pad 16 --report log -o {output}"
    cli(line)
    first = report()
    assert cli(line, "--skip-existing").status == 0
    assert all({"scale", "offset"} <= set(each) for each in first.values())
    for name, resumed in report().items():
        assert resumed == first[name] | {"status": "skipped", "seconds": resumed["seconds"]}
    assert len(report()) == 3


def test_a_batch_is_done_only_with_a_row_for_each_input(cli, pictures):
    line = "prepare in -o batch.npy --skip-existing --size"
    whole = Path("in/b.png").read_bytes()
    Path("in/b.png").write_text("half a download")
    assert [cli(line, 4).status, cli(line, 4).status] == [1, 1]
    Path("in/b.png").write_bytes(whole)
    os.utime("in/b.png", LONG_AGO)
    assert "would write 3" in cli(line, 4, "--dry-run").stderr
    assert (cli(line, 4).status, len(np.load("batch.npy"))) == (0, 3)
    assert "would write 0" in cli(line, 4, "--dry-run").stderr
    assert "--overwrite" in cli(line, 5).stderr
    os.remove("in/c.png")
    assert "--overwrite" in cli(line, 4).stderr
    assert np.load("batch.npy").shape == (3, 3, 4, 4)


def test_a_batch_of_other_inputs_is_not_done(cli, pictures):
    Image.new("RGB", (8, 8), "blue").save("in/a.png")
    cli(line := "prepare in --size 4 -o batch.npy")
    first = np.load("batch.npy")
    os.rename("in/a.png", "in/z.png")
    assert cli(line, "--skip-existing").status == 0
    assert np.array_equal(np.load("batch.npy"), first[[1, 2, 0]])


@pytest.mark.parametrize("other", ["--size 5 --skip-existing", "--short-side 4"])
def test_a_batch_that_is_kept_keeps_its_report(cli, pictures, other):
    cli("prepare in --size 4 -o batch.npy --report log")
    before = report()
    assert cli(f"prepare in {other} -o batch.npy --report log").status == 1
    assert report() == before


def test_what_comes_through_a_pipe_is_new(cli):
    for level in (1, 2):
        np.save("x.npy", np.full((2, 2), level))
        shell("cat x.npy | tensortool upsample --size 4,4 -o y.npy --skip-existing")
    assert (np.load("y.npy") == 2).all()

"""A job hides no failure, and destroys nothing that it was not asked to replace."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensortool.formats.registry import FORMATS
from tests.cli.arrays import noise
from tests.support.posix import needs_posix


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def masks(cli):
    mask = Image.new("P", (8, 8))
    mask.putpalette([0, 0, 0, 255, 0, 0])
    for name in ("a.png", "b.png", "colours.png"):
        mask.save(name)


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_a_damaged_file_of_any_format_fails_its_folder(cli, masks, format):
    damaged = Path("scan" + format.suffixes[0])
    if format.name == "zarr":
        damaged.mkdir()
        damaged /= "zarr.json"
    damaged.write_text("half a download")
    result = cli("upsample . --size 4 -q -o out/")
    assert (result.status, "scan" in result.stderr, len(os.listdir("out"))) == (1, True, 3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (". -o out/ --format png", "would both be written"),
        ("a.png --palette-from colours.png -o colours.png", "is an input"),
        ("a.png --palette-from colours.png -o ./colours.png --skip-existing", "is an input"),
        ("a.png b.png --palette-from b.png -o . --overwrite", "is an input"),
        ("--files-from list.png -o . --format png --overwrite", "is an input"),
        ("b.png -o out/ --report a.png", "is not a report"),
        ("b.png -o out/ --report a.png --overwrite", "is not a report"),
        ("b.png -o c.png --report link", "is not a report"),
        ("b.png -o c.png --report questions.jsonl", "is not a report"),
        ("a.png b.png -o out.nii.gz", "must be a directory"),
        ("a.png b.png -o out.zarr", "must be a directory"),
        ("film.gif --frame 0 -o film.gif --overwrite", "further pictures"),
    ],
)
def test_refused_with_nothing_changed(cli, masks, line, cause):
    cli("upsample a.png --size 8 -o a.nii")
    os.link("b.png", "link")
    Path("list.png").write_text("list.npy")
    np.save("list.npy", noise(4, 4, dtype=np.uint8))
    Path("questions.jsonl").write_text('{"input": "1 + 1", "output": "2"}\n')
    frames = [Image.new("L", (8, 8), level) for level in (0, 200)]
    frames[0].save("film.gif", append_images=frames[1:])
    before = contents()
    result = cli(f"upsample --size 4 {line}")
    assert result.status != 0
    assert cause in result.stderr
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "adaptive-maxpool x.npy --size 2 --indices x.npy -o y.npy --overwrite",
        "compare x.zarr x.npy --diff x.zarr/c/0/0",
        "prepare x.zarr x.npy --labels --format npy -o x.zarr/c/0/0",
        "prepare --files-from - -o batch.npy",
    ],
)
def test_only_a_result_may_take_the_place_of_its_input(cli, line):
    np.save("x.npy", noise(4, 4, dtype=np.uint8))
    cli("upsample x.npy --size 4,4 -o x.zarr")
    before = contents()
    assert (cli(line).status != 0, contents()) == (True, before)


def test_an_input_stays_if_its_index_map_cannot_be_put_in_place(cli, monkeypatch):
    np.save("x.npy", noise(4, 4))
    before = contents()
    monkeypatch.setattr("tensortool.system.native.replace", lambda *_: os.mkdir("."))
    assert cli("adaptive-maxpool x.npy --size 2 --indices i.npy -o x.npy --overwrite").status == 1
    assert contents() == before


def test_a_table_does_not_take_the_place_of_a_picture(cli, masks):
    before = contents()
    assert cli("adaptive-maxpool --size 2 -o y.npy --peaks a.png b.png").status == 2
    assert contents() == before


def test_a_report_replaces_an_empty_file_or_an_earlier_report(cli, masks):
    Path("log").touch()
    for name in ("a.png", "b.png"):
        assert cli(f"upsample {name} --size 4 -o y.png --report log").status == 0
    assert Path("log").read_text().startswith('{"input": "b.png"')


def test_the_only_frame_may_be_replaced_in_place(cli, masks):
    assert cli("upsample a.png --frame 0 --size 4 -o a.png --overwrite").status == 0
    assert Image.open("a.png").size == (4, 4)


@needs_posix("limits on open files")
@pytest.mark.parametrize(("count", "threads"), [(600, 2), (60, 60)])
def test_a_directory_job_needs_few_open_files(cli, count, threads):
    os.mkdir("in")
    for number in range(count):
        np.save(f"in/{number}.npy", noise(6, 6))
    job = f"adaptive-maxpool in --size 2 --indices maps --peaks peaks -o out --threads {threads}"
    line = f"ulimit -n 64 && exec {sys.executable} -m tensortool {job}"
    subprocess.run(line, shell=True, check=True)
    assert len(os.listdir("out")) == count

"""`prepare` of many pictures: one batch, a stream, or a file each."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest

import tensortool as tt
from tests.cli.processes import started
from tests.support.vision import picture

SIZES = "--short-side 20 --crop 16"
NAMES = list(map(os.path.normpath, ["in/a.png", "in/b/c.png", "in/b/d.jpg", "in/e.png"]))


@pytest.fixture
def expected(cli):
    os.makedirs("in/b")
    for seed, name in enumerate(NAMES):
        picture("L" if seed == 1 else "RGB", 30 + 9 * seed, 40, seed).save(name)
    return np.stack([tt.prepare(name, short_side=20, crop=16) for name in NAMES])


def report():
    return [json.loads(line) for line in Path("report.json").read_text().splitlines()]


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_a_directory_is_one_batch_sorted_by_path(cli, expected):
    assert cli(f"prepare in -r {SIZES} -o batch.npy").status == 0
    assert Path("batch.npy").read_bytes() == saved(expected)
    for layout in ("HWC", "NHWC"):
        assert cli(f"prepare in -r {SIZES} --output-layout {layout} -o batch.npy").status == 0
        assert np.array_equal(np.load("batch.npy"), expected.transpose(0, 2, 3, 1))


def test_arguments_and_lists_keep_their_order_and_their_repeats(cli, expected):
    order = [3, 0, 3, 2]
    names = [NAMES[n] for n in order]
    cli(f"prepare {SIZES} -o named.npy", *names)
    cli(f"prepare {SIZES} --files-from - -o listed.npy", stdin="\n".join(names).encode())
    assert Path("named.npy").read_bytes() == Path("listed.npy").read_bytes()
    assert np.array_equal(np.load("named.npy"), expected[order])


def test_standard_output_gets_a_stream_and_a_directory_a_file_each(cli, expected):
    assert cli(f"prepare in -r {SIZES}").stdout == b"".join(map(saved, expected))
    assert cli(f"prepare in -r {SIZES} -o out/").status == 0
    assert np.array_equal(np.load("out/b/d.npy"), expected[2])


@pytest.mark.parametrize("bad", range(4))
def test_a_bad_file_costs_only_its_own_row(cli, expected, bad):
    os.truncate(NAMES[bad], 400)
    status, _, said = cli(f"prepare in -r {SIZES} -o batch.npy --report report.json")
    assert (status, said.count("error:"), NAMES[bad] in said) == (1, 1, True)
    assert Path("batch.npy").read_bytes() == saved(np.delete(expected, bad, axis=0))
    rows = [0, 1, 2]
    rows.insert(bad, None)
    assert [(line["input"], line.get("row")) for line in report()] == [
        *zip(NAMES, rows, strict=True)
    ]
    assert cli(f"prepare in -r {SIZES} -o other.npy --fail-fast").status == 1
    assert not os.path.exists("other.npy")


def test_an_animation_costs_only_its_own_row(cli, expected):
    picture("P").save("in/0.gif", append_images=[picture("P", seed=1)])
    assert "--frame 0" in cli(f"prepare in -r {SIZES} -o batch.npy").stderr
    assert np.array_equal(np.load("batch.npy"), expected)


def test_unequal_shapes_fail_the_batch_and_keep_the_old_one(cli, expected):
    Path("batch.npy").write_text("old")
    status, _, said = cli("prepare in -r --short-side 20 -o batch.npy")
    assert (status, said.count("error:"), "--crop, --pad or --size" in said) == (1, 1, True)
    assert (Path("batch.npy").read_text(), sorted(os.listdir())) == ("old", ["batch.npy", "in"])


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("-o batch.png", "only as .npy"),
        ("-o in/x.npy", "one of the job's inputs"),
        ("-o b.npy --report b.npy", "one of the job's inputs or outputs"),
        ("16 -o b.npy", "write sizes with commas"),
        ("-o b.npy --normalize minmax", "a file for each"),
    ],
)
def test_what_cannot_be_gathered(cli, expected, options, advice):
    np.save("in/x.npy", np.zeros((20, 20), np.uint8))
    status, _, said = cli(f"prepare in {SIZES} {options}")
    assert (status, advice in said) == (2, True)


@pytest.mark.parametrize("output", ["batch.npy", "out/"])
def test_the_report_takes_coordinates_to_the_results(cli, output):
    picture("RGB", 30, 60).save("wide.png")
    picture("L", 80, 20).save("tall.png")
    line = f"prepare wide.png tall.png --threads 1 --overwrite --report report.json -o {output}"
    cli(f"{line} --long-side 40 --pad 40")
    placed = [(each["scale"], each["offset"]) for each in report()]
    assert placed == [(pytest.approx([2 / 3] * 2), [10, 0]), ([0.5, 0.5], [0, 15])]
    cli(f"{line} --short-side 10 --crop 8")
    assert [each["offset"] for each in report()] == [[-1, -6], [-16, -1]]


def test_worker_processes_write_a_batch_larger_than_the_memory_limit(cli, expected):
    Path("bad.png").write_text("no picture")
    Path("list").write_text("\n".join([*NAMES, "bad.png"] * 30))
    line = f"prepare --files-from list {SIZES} --threads 2 --max-memory 200K -q -o batch.npy"
    with started(line) as process:
        process.communicate()
        assert process.returncode == 1
    assert Path("batch.npy").read_bytes() == saved(np.tile(expected, (30, 1, 1, 1)))

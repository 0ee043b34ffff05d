"""`info`, `compare` and `--peaks` on directories."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.posix import as_on_posix

X = np.arange(48, dtype=np.uint8).reshape(6, 8)


@pytest.fixture
def cli(cli):
    return lambda *arguments: as_on_posix(cli(*arguments))


@pytest.fixture(autouse=True)
def trees(cli):
    os.makedirs("a/deep")
    for name in ("a/one", "a/deep/two", "a/three"):
        np.save(name, X)
    shutil.copytree("a", "b")


def test_info_lists_a_directory(cli):
    _, out, said = cli("info a --json")
    assert [row["file"] for row in json.loads(out)] == ["a/one.npy", "a/three.npy"]
    assert "--recursive" in said
    assert len(json.loads(cli("info a -r --json").stdout)) == 3
    os.mkdir("empty")
    assert cli("info empty").status == 1


def test_trees_are_paired_by_name_whatever_the_suffix(cli):
    os.remove("b/one.npy")
    Image.fromarray(X).save("b/one.png")
    os.rename("b/three.npy", "b/three.nii.gz")
    assert cli("compare a b") == (0, b"result  3 same\n", "")


def test_differences_are_listed_and_summed_up(cli):
    np.save("b/deep/two.npy", X + (X == 7) * 3)
    np.save("b/three.npy", X.T)
    np.save("b/extra.npy", X)
    status, out, _ = cli("compare a b")
    assert status == 1
    assert [" ".join(line.split()) for line in out.decode().splitlines()] == [
        "deep/two.npy 1 of 48 differ, by up to 3",
        "three.npy different shapes, (6, 8) and (8, 6)",
        "extra.npy only in B",
        "largest error 3 in deep/two.npy",
        "result 1 same, 2 different, 1 only in B",
    ]
    document = json.loads(cli("compare a b --json --atol 3").stdout)
    assert [pair["same"] for pair in document["pairs"]] == [True, True, False]
    assert (document["same"], document["only_in_b"]) == (False, ["extra.npy"])


def test_a_bad_file_is_trouble_and_the_rest_is_still_compared(cli):
    Path("b/one.npy").write_text("no array")
    status, out, said = cli("compare a b")
    assert (status, out, "b/one.npy" in said) == (2, b"result  2 same, 1 failed\n", True)
    assert cli("compare a b/three.npy").status == cli("compare a b --diff d.png").status == 2


def test_a_pool_writes_only_tables_and_index_maps(cli):
    line = "adaptive-maxpool a -r --size 2 -o /dev/null --peaks peaks --indices maps"
    assert cli(line).status == 0
    cli("adaptive-maxpool a/one.npy --size 2 -o /dev/null --peaks one.csv --indices one.npy")
    assert Path("peaks/deep/two.csv").read_text() == Path("one.csv").read_text()
    assert np.load("maps/deep/two.npy").tolist() == [[19, 23], [43, 47]]
    os.remove("maps/one.npy")
    assert "1 file written" in cli(f"{line} --skip-existing").stderr

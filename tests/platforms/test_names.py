"""Names that differ only in letter case or Unicode form. Run these under wine too."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from tensortool.batch import claims

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
FOLD = "unflatten --dim 0 --sizes 2,-1"


@pytest.fixture
def ignores_case(cli):
    np.save("x.npy", np.arange(8, dtype="f4"))
    return os.path.exists("X.NPY")


@pytest.fixture
def ignoring(ignores_case, monkeypatch):
    """Where the file system tells names apart, only its answer about new names is replaced."""
    if not ignores_case:
        monkeypatch.setattr(claims, "_ignored_in", lambda folder: (True, True))


@pytest.fixture
def telling_apart(ignores_case):
    if ignores_case:
        pytest.skip("this file system ignores letter case")


def tree():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def two_inputs(first, second):
    for number, name in enumerate((f"a/{first}.npy", f"b/{second}.npy")):
        Path(name).parent.mkdir(parents=True)
        np.save(name, np.full(4, number))
    return f"{FOLD} a b -r -o out/"


PAIRS = [("IMG_1", "img_1"), (COMPOSED, DECOMPOSED), ("\u00c9", "e\u0301"), ("Cats/1", "cats/1")]
POOLS = [
    "-o P.npy --indices p.npy",
    f"-o {COMPOSED}.npy --indices {DECOMPOSED}.npy",
    "-o P --peaks p",
    "-o P.npy --report p.npy",
    "-o y.npy --peaks T.csv --report t.csv",
    "-o Out/ --indices out/",
]


@pytest.mark.parametrize("names", PAIRS)
def test_two_inputs_with_such_outputs_are_refused(cli, ignoring, names):
    line, before = two_inputs(*names), tree()
    result = cli(line)
    assert (result.status, tree()) == (1, before)
    assert "which this disk does not tell from" in result.stderr


@pytest.mark.parametrize("outputs", POOLS)
def test_such_outputs_of_one_input_are_refused(cli, ignoring, outputs):
    before = tree()
    assert (cli(f"adaptive-maxpool x.npy --size 2 {outputs}").status, tree()) == (2, before)


@pytest.mark.parametrize("names", PAIRS)
def test_they_are_two_files_where_the_file_system_says_so(cli, telling_apart, names):
    line = two_inputs(*names)
    for flag in ("", "--overwrite"):
        assert cli(f"{line} {flag}").status == 0
        assert [np.load(f"out/{name}.npy")[0, 0] for name in names] == [0, 1]
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize("outputs", POOLS)
def test_so_are_the_outputs_of_one_input(cli, telling_apart, outputs):
    assert cli(f"adaptive-maxpool x.npy --size 2 {outputs}").status == 0
    assert sum(map(bool, tree().values())) == 1 + len(outputs.split()) // 2


def test_hard_links_are_two_names(cli, telling_apart):
    np.save("p.npy", 0)
    os.link("p.npy", "P.npy")
    assert cli("adaptive-maxpool x.npy --size 2 -o P.npy --indices p.npy").status == 0


def test_a_file_system_may_ignore_only_the_form(cli, telling_apart, monkeypatch):
    monkeypatch.setattr(claims, "_ignored_in", lambda folder: (False, True))
    pool = f"adaptive-maxpool x.npy --size 2 -o {COMPOSED.upper()}.npy --indices {COMPOSED}.npy"
    assert cli(f"{pool} --peaks {DECOMPOSED}.npy").status == 2
    assert cli(pool).status == 0


@pytest.mark.parametrize("rest", ["-o X.npy", "-o y.npy --report X.NPY"])
def test_an_input_is_not_replaced_under_another_spelling(cli, ignores_case, rest):
    result = cli(f"{FOLD} x.npy {rest}")
    assert (bool(result.status), np.load("x.npy").shape) == (ignores_case, (8,))


def test_nor_is_another_input_of_the_job(cli, ignores_case):
    os.mkdir("in")
    np.savez("X.npz", np.zeros(4))
    np.save("in/x.npy", np.zeros(6))
    Path("list").write_text("X.npz\nin/x.npy\n")
    result = cli(f"{FOLD} --files-from list -o IN/ --format npy --overwrite")
    assert (bool(result.status), np.load("in/x.npy").shape) == (ignores_case, (6,))


def test_an_input_that_is_given_in_two_spellings_runs_once(cli, ignores_case):
    if not ignores_case:
        pytest.skip("this file system tells letter case apart")
    result = cli(f"{FOLD} x.npy X.npy -o out/ --report -")
    assert (result.status, json.loads(result.stdout)["input"]) == (0, "x.npy")

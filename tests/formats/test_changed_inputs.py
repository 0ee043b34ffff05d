"""An input that changes while it is read fails, and one that only gets a new name does not."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import tensortool as tt
from tensortool.errors import FileError, FormatError
from tensortool.execute import pipelines
from tensortool.formats.format import ReadOptions
from tensortool.formats.read import open_input
from tests.formats.files import assert_same, noise, save
from tests.support.posix import needs_posix

# The fixture also enters a fresh directory.
pytestmark = pytest.mark.usefixtures("cli")

ARRAY = noise((200, 300))
CHANGED = "changed, moved or removed"


def old_file(name):
    """Make a file whose time no later write can share, however coarse the clock."""
    save(name, ARRAY)
    os.utime(name, (0, 0))
    return name


def old_store():
    zarr.create_array("in.zarr", data=ARRAY, chunks=(100, 100), compressors=None)
    for path in Path("in.zarr").rglob("*"):
        os.utime(path, (0, 0))
    return "in.zarr"


def read_around(change, path, **options):
    with open_input(path, ReadOptions(**options), print) as inputs:
        source = next(inputs).source
        change()
        return source.read(tuple(slice(0, length) for length in source.spec.shape))


def rewrite(path):
    with open(path, "r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\x55")


@pytest.mark.parametrize("change", [rewrite, lambda path: os.truncate(path, 500)])
@pytest.mark.parametrize("suffix", ["npy", "npz", "nii", "nii.gz", "tif", "png"])
def test_a_file_that_is_written_to_fails(suffix, change):
    path = old_file(f"in.{suffix}")
    with pytest.raises(FileError, match=CHANGED):
        read_around(lambda: change(path), path)


@needs_posix("renaming an open file")
def test_a_new_name_or_mode_changes_nothing():
    def change():
        os.link("in.npy", "link.npy")
        os.chmod("in.npy", 0o600)
        os.rename("in.npy", "moved.npy")

    assert_same(read_around(change, old_file("in.npy")), ARRAY)


@needs_posix("renaming an open file")
@pytest.mark.parametrize("in_place", [False, True])
def test_a_file_that_a_newer_one_replaces_fails(in_place):
    with pytest.raises(FileError, match=CHANGED):
        read_around(lambda: save("in.npy", ARRAY[::-1]), old_file("in.npy"), in_place=in_place)


@pytest.mark.parametrize(
    "change",
    [
        lambda: os.rename("in.zarr", "other.zarr"),
        lambda: shutil.rmtree("in.zarr"),
        lambda: os.remove("in.zarr/c/1/1"),
        lambda: rewrite("in.zarr/c/1/1"),
        lambda: zarr.open_array("in.zarr").__setitem__(0, 5),
    ],
)
def test_a_store_that_changes_fails(change):
    with pytest.raises(FileError, match=CHANGED):
        read_around(change, old_store())


def test_a_store_that_is_away_for_a_while_gives_no_zeros():
    with open_input(old_store(), ReadOptions(), print) as inputs:
        source = next(inputs).source
        os.rename("in.zarr", "other.zarr")
        with pytest.raises(FileError, match=CHANGED):
            source.read(np.s_[0:5, 0:5])
        os.rename("other.zarr", "in.zarr")


@needs_posix("symbolic links")
def test_a_chunk_that_links_to_nothing_is_not_the_fill_value():
    os.remove(f"{old_store()}/c/1/1")
    os.symlink("not fetched", "in.zarr/c/1/1")
    with pytest.raises(FormatError, match="link to a file that is missing"):
        tt.load("in.zarr")


def test_a_worker_refuses_another_version():
    with open_input(old_file("in.npy"), ReadOptions(), print) as inputs:
        reopen = pickle.loads(pickle.dumps(next(inputs).reopen))
    save("in.npy", ARRAY[::-1])
    with pytest.raises(FileError, match=CHANGED), reopen():
        pass


def test_no_output_is_committed(cli, monkeypatch):
    def run_and_rewrite(*arguments, run=pipelines.run):
        rewrite("in.npy")
        return run(*arguments)

    old_file("in.npy")
    monkeypatch.setattr(pipelines, "run", run_and_rewrite)
    result = cli("upsample in.npy --size 8,8 -o out.npy")
    assert (result.status, os.listdir()) == (1, ["in.npy"])
    assert CHANGED in result.stderr


def test_an_output_may_join_the_group_of_its_input(cli):
    zarr.create_group("g.zarr").create_array("a", data=ARRAY)
    assert cli("upsample g.zarr --key a --size 8,8 -o g.zarr/b --format zarr").status == 0
    assert zarr.open_group("g.zarr")["b"].shape == (8, 8)

"""A directory as an output. Here, a store is any directory with a file named `marker`."""

import os
import signal
import subprocess
import sys

import pytest

from tensortool.errors import FileError
from tensortool.system.output import Output
from tensortool.system.store import StoreOutput, put
from tests.support.posix import needs_posix

PRELUDE = """
import os, signal
from tensortool.system import interrupts
from tensortool.system.store import StoreOutput, put
interrupts.exit_on_signals()
output = StoreOutput("a", os.path.isdir)
put(output.root, "marker", b"new")
"""
OLD, NEW = {"a": None, "a/marker": b"old"}, {"a": None, "a/marker": b"new"}


@pytest.fixture(autouse=True)
def _old_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/marker").write_bytes(b"old")


def pending(path):
    output = StoreOutput(path, lambda path: os.path.exists(f"{path}/marker"))
    put(output.root, "marker", b"new")
    return output


def pending_file(path):
    output = Output(path)
    output.write(b"new")
    return output


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def status_of(script):
    # A shell starts background jobs with Ctrl-C ignored, and the script would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.run([sys.executable, "-c", PRELUDE + script], timeout=120).returncode


@needs_posix("permissions")
def test_a_store_is_replaced_only_by_commit_and_keeps_its_permissions(tmp_path):
    (tmp_path / "a").chmod(0o750)
    with pending("a"):
        pass
    assert contents(tmp_path) == OLD
    (tmp_path / "a/stale").touch()
    with pending("a/") as output:
        output.commit()
    assert contents(tmp_path) == NEW
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o750


@needs_posix("symbolic links")
def test_a_link_stays_and_its_target_is_replaced(tmp_path):
    (tmp_path / "link").symlink_to("a")
    with pending("link") as output:
        output.commit()
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "a/marker").read_bytes() == b"new"


def test_another_directory_is_never_replaced(tmp_path):
    with pending("b") as output:
        (tmp_path / "b").mkdir()
        with pytest.raises(FileError, match="not a store"):
            output.commit()
    with pytest.raises(FileError, match="not a store"):
        pending("b")
    assert contents(tmp_path) == OLD | {"b": None}


@pytest.mark.parametrize("values", [pending, pending_file])
@pytest.mark.parametrize("indices", [pending, pending_file])
def test_files_and_stores_commit_together(values, indices, tmp_path):
    for _ in range(2):
        with values("values") as first, indices("indices") as second:
            first.commit(second)
    assert sorted(os.listdir(tmp_path)) == ["a", "indices", "values"]


def test_the_old_store_comes_back_if_the_index_map_fails(tmp_path):
    with pending("a") as values, pending_file("indices") as indices:
        (tmp_path / "indices").mkdir()
        with pytest.raises(FileError, match="indices"):
            values.commit(indices)
    assert contents(tmp_path) == OLD | {"indices": None}


def test_a_late_writer_cannot_bring_a_discarded_store_back(tmp_path):
    with pending("a") as output:
        pass
    with pytest.raises(FileNotFoundError):
        put(output.root, "c/0/0", b"late")
    assert contents(tmp_path) == OLD


def test_a_store_that_a_later_run_has_removed_is_never_published(tmp_path):
    with pending("a") as earlier:
        put(earlier.root, "marker", b"earlier")
        assert status_of("output.commit(); output.__exit__()") == 0
        with pytest.raises(FileError, match="another run"):
            earlier.commit()
    assert contents(tmp_path) == NEW


@needs_posix("signals")
def test_an_interrupt_during_writing_leaves_the_old_store(tmp_path):
    script = """
for count in range(10**6):
    put(output.root, f"c/{count}/0", b"chunk")
    if count == 100:
        os.kill(os.getpid(), signal.SIGINT)
"""
    assert status_of(script) == 130
    assert contents(tmp_path) == OLD


@needs_posix("signals")
@pytest.mark.parametrize("last_act", ["pass", "output._temporary.displace()"])
def test_the_next_run_cleans_up_after_a_killed_one(last_act, tmp_path):
    assert status_of(f"{last_act}; os.kill(os.getpid(), signal.SIGKILL)") == -signal.SIGKILL
    with pending("a"):
        pass
    assert contents(tmp_path) == OLD

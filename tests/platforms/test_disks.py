"""What disks and their temporary files do on Windows, and not on Linux."""

import functools
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.cli.processes import PATIENCE

FOLD = "unflatten --dim 0 --sizes 2,-1"


@pytest.fixture
def unnumbered(monkeypatch):
    """A drive such as WebDAV, on which the number of every file is 0."""

    def without_number(real, *arguments, **options):
        mode, _, *rest = status = real(*arguments, **options)
        return os.stat_result((mode, 0, *rest), {"st_mtime_ns": status.st_mtime_ns})

    for name in ("stat", "fstat"):
        monkeypatch.setattr(os, name, functools.partial(without_number, getattr(os, name)))


def test_safetensors_are_read_from_a_pipe(cli):
    values = np.arange(8, dtype="f4")
    result = cli(FOLD, stdin=safetensors.numpy.save({"values": values}))
    assert np.array_equal(np.load(io.BytesIO(result.stdout)), values.reshape(2, -1))


def test_folders_without_numbers_are_told_apart(cli, unnumbered):
    os.makedirs("in/deep")
    os.mkdir("in/out")
    for name in ("in/deep/x.npy", "in/out/earlier.npy"):
        np.save(name, np.zeros(4))
    assert cli(f"{FOLD} in -r -o in/out").status == 0
    written = sorted(path.as_posix() for path in Path("in/out").rglob("*.npy"))
    assert written == ["in/out/deep/x.npy", "in/out/earlier.npy"]


def test_files_without_numbers_are_told_apart(cli, unnumbered):
    for name in ("x.npy", "y.npy"):
        np.save(name, np.zeros(4))
    assert [cli(f"{FOLD} x.npy -o {name}").status for name in ("y.npy", "./x.npy")] == [0, 1]
    assert [np.load(name).shape for name in ("y.npy", "x.npy")] == [(2, 2), (4,)]


def test_a_folder_that_denies_writing_is_tried_once(tmp_path):
    """Windows' `os.access` knows nothing of access lists, and `tempfile` goes by it."""
    script = """if True:
        import contextlib, sys
        from tensortool.backends.cpu.compile import cache
        from tensortool.batch import claims

        def deny(event, arguments):
            if event == "open" and str(arguments[0]).startswith(folder):
                tries.append(arguments[0])
                assert len(tries) <= 2
                raise PermissionError

        folder, tries = sys.argv[1], []
        sys.addaudithook(deny)
        assert claims._ignored_in(folder) == (False, False)
        with contextlib.suppress(PermissionError):
            cache.write(folder, "generic", "kernel", b"")
        assert len(tries) == 2
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, timeout=PATIENCE)


def test_a_final_dot_makes_another_name_only_where_the_disk_keeps_it(cli):
    np.save("x.npy", np.zeros(4))
    drops_dot = os.path.exists("x.npy.")
    result = cli(f"{FOLD} x.npy -o y.npy --report x.npy.")
    assert (bool(result.status), np.load("x.npy").shape) == (drops_dot, (4,))

"""What disks and their temporary files do on Windows, and not on Linux."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

FOLD = "unflatten --dim 0 --sizes 2,-1"


@pytest.fixture
def unnumbered(monkeypatch):
    """A drive such as WebDAV, on which the number of every file is 0."""
    real = os.stat

    def stat(*arguments, **options):
        mode, _, *rest = real(*arguments, **options)
        return os.stat_result((mode, 0, *rest))

    monkeypatch.setattr(os, "stat", stat)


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

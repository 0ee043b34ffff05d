"""Claims in folders large enough to be listed, instead of being asked about file by file."""

import os

import pytest

from tensortool.batch.claims import Replacing, claim_outputs
from tensortool.batch.job import Files, OutputKind
from tensortool.errors import FileError
from tests.support.posix import needs_posix

FILES = [Files(f"in/{number}.npy", f"out/{number}.npy") for number in range(100)]


@pytest.fixture(autouse=True)
def folders(cli):
    os.mkdir("in")
    os.mkdir("out")
    for files in FILES:
        open(files.input, "w").close()


def test_a_late_output_that_exists_is_found():
    open("out/99.npy", "w").close()
    planned = claim_outputs(FILES, Replacing(skip_existing=True), OutputKind.DIRECTORY).files
    assert [files.has_outputs for files in planned] == [False] * 99 + [True]


@needs_posix("symbolic links")
def test_a_late_link_to_another_input_is_found():
    os.symlink("../in/0.npy", "out/99.npy")
    with pytest.raises(FileError, match="is an input, and would also be the output"):
        claim_outputs(FILES, Replacing(overwrite=True), OutputKind.DIRECTORY)

"""What a command loads, which decides how long a small one takes."""

import numpy as np

from tests.cli.processes import PATIENCE, environment, on_terminal, started


def imported_by(line, **variables):
    with started(line, environment(PYTHONPROFILEIMPORTTIME="1", **variables)) as process:
        _, log = process.communicate(timeout=PATIENCE)
    modules = {row.rpartition("|")[2].strip() for row in log.decode().splitlines()}
    assert (process.returncode, "click" in modules) == (0, True)
    return modules


def test_help_needs_no_numpy():
    assert not imported_by("--help") & {"numpy", "numba", "rich"}


def test_only_the_first_run_compiles_and_a_terminal_is_told(cli, tmp_path):
    # No installation comes with this kernel.
    np.save("x.npy", np.zeros((2, 2), np.float32))
    np.save("i.npy", np.zeros((2, 2), np.int64))
    line = "max-unpool x.npy --indices i.npy --size 4,4 -o y.npy"
    # The cache is under HOME on macOS.
    cache = dict.fromkeys(("XDG_CACHE_HOME", "HOME"), str(tmp_path))
    status, shown = on_terminal(line, **cache)
    assert (status, shown.count("compiling")) == (0, 1)
    unwanted = {"numba", "rich", "PIL", "tifffile", "imagecodecs", "dask", "torch"}
    assert not imported_by(line, **cache) & unwanted

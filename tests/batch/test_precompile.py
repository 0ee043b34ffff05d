import os

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends.cpu.compile import cache, target
from tensortool.backends.cpu.compile.target import Specialisation
from tensortool.inspection import precompile

SMALL = Specialisation("maximum.unpool", (1,))


def test_a_trace_finds_the_kernels_of_a_job_that_it_does_not_have(monkeypatch):
    (traced,) = precompile._trace([target.current().name], is_common=True, threads=1)
    used, address = set(), cache.address

    def watched(factory, *options):
        used.add(Specialisation(factory, options))
        return address(factory, *options)

    monkeypatch.setattr(cache, "address", watched)
    tt.interpolate(np.zeros((383, 509, 3), np.uint8), (251, 337), mode="bilinear", axes=(0, 1))
    assert set() < used < set(traced)


def test_every_level_is_filled_once_and_readable_by_all(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(precompile, "_trace", lambda levels, *_: [[SMALL] for _ in levels])
    monkeypatch.setattr(cache, "INSTALLED", str(tmp_path / "installed"))
    monkeypatch.setattr(cache, "folder", lambda: str(tmp_path / "own"))
    assert "1 kernel added to 0" in cli("precompile --shared --level generic").stderr
    assert "added to 1 in" in cli("precompile --shared").stderr
    assert all(SMALL.name.encode() in cache.read(level, SMALL.name) for level in target.LEVELS)
    if os.name == "posix":
        assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.o")} == {0o644}


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [("--level sse9", 2, "no level 'sse9'"), ("", 1, "cannot write kernels to")],
)
def test_refusals(cli, monkeypatch, tmp_path, options, status, message):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "folder", lambda: str(tmp_path / "file" / "cache"))
    result = cli(f"precompile {options}")
    assert (result.status, message in result.stderr) == (status, True)

"""Cold and warm starts, in real processes with a cache folder of their own."""

import os
import pickle
import shutil
import subprocess
import sys

import pytest

from tensortool.backends.cpu.compile import service, target
from tensortool.backends.cpu.compile.target import Specialisation
from tensortool.errors import TensorToolError
from tests.support.posix import needs_posix

# Unpooling needs only one small kernel, which keeps cold starts short.
SCRIPT = """
import sys, tensortool as tt
from tensortool.backends.cpu.compile import cache
cache.INSTALLED += "-unused"
cache.on_compile = lambda: print("compiling")
assert tt.max_unpool([5.0, 7.0], [1, 2], 2).tolist() == [0, 5, 7, 0]
print("numba" in sys.modules)
"""
COLD, WARM = "compiling\nFalse\n", "False\n"


def start(cache, **variables):
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache), **variables}
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return output


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that three processes filled at once."""
    cache = tmp_path_factory.mktemp("cache")
    outputs = [finish(process) for process in [start(cache) for _ in range(3)]]
    assert COLD in outputs
    return cache


@pytest.fixture
def entry(filled, tmp_path):
    shutil.copytree(filled, tmp_path, dirs_exist_ok=True)
    (entry,) = tmp_path.glob("tensortool/*/*")
    return entry


def test_concurrent_cold_starts_leave_one_entry_that_spares_the_import_of_numba(entry, tmp_path):
    if os.name == "posix":
        assert entry.parents[1].stat().st_mode & 0o777 == 0o700
    assert finish(start(tmp_path)) == WARM


@pytest.mark.parametrize(
    "damage",
    [lambda code: code[:100], lambda code: code[:200] + bytes([code[200] ^ 1]) + code[201:]],
    ids=["truncated", "one bit flipped"],
)
def test_a_damaged_entry_is_rebuilt(damage, entry, tmp_path):
    entry.write_bytes(damage(entry.read_bytes()))
    assert finish(start(tmp_path)) == COLD
    assert finish(start(tmp_path)) == WARM


@needs_posix("permissions")
def test_an_entry_that_others_could_have_written_is_not_run(entry, tmp_path):
    entry.chmod(0o666)
    assert finish(start(tmp_path)) == COLD


@pytest.mark.skipif(len(target.LEVELS) == 1, reason="this architecture has one level")
def test_another_level_gets_its_own_entry(entry, tmp_path):
    other = "" if os.environ.get("TENSORTOOL_CPU") else "generic"
    assert finish(start(tmp_path, TENSORTOOL_CPU=other)) == COLD
    assert len(list(tmp_path.glob(f"tensortool/*/{entry.name}"))) == 2


def test_without_a_writable_cache_kernels_are_compiled_in_memory(tmp_path):
    (tmp_path / "file").touch()
    settings = {"NUMBA_DISABLE_JIT": "1", "NUMBA_CPU_NAME": "generic"}
    assert finish(start(tmp_path / "file", **settings)) == COLD


def test_a_compiler_recovers_from_ctrl_c_a_death_and_a_bad_kernel(monkeypatch):
    compiler, kernel = service.shared(target.current()), Specialisation("maximum.unpool", (2,))

    def interrupt(_pipe):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(service, "_receive", interrupt)
        with pytest.raises(KeyboardInterrupt):
            compiler.build(Specialisation("maximum.unpool", (1,)))
        patch.setattr(
            service, "_receive", lambda pipe: compiler._process.kill() or pickle.load(pipe)
        )
        with pytest.raises(TensorToolError, match=r"the compiler ended with status (-9|1)"):
            compiler.build(kernel)
    with pytest.raises(TensorToolError, match=r"kernel maximum.absent: AttributeError"):
        compiler.build(Specialisation("maximum.absent", ()))
    assert b"maximum_unpool_2" in compiler.build(kernel)


def test_a_program_that_embeds_python_is_not_started_as_the_compiler(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    monkeypatch.setattr(service, "_build", lambda kernel: b"built here")
    kernel = Specialisation("maximum.unpool", (2,))
    assert service.Compiler(target.current()).build(kernel) == b"built here"

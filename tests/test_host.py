"""The program that imports and calls the package keeps its own settings."""

import os
import subprocess
import sys

import pytest

from tensortool.backends.cpu.compile import service, target
from tensortool.backends.cpu.compile.target import Specialisation
from tensortool.system import native

SNAPSHOTS = """
import gc, locale, logging, os, signal, sys, threading, warnings
# What these libraries do as they are imported is not ours.
import imagecodecs, numpy as np, PIL.Image, PIL.ImageFile, tifffile, zarr

def snapshot():
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    os.umask(umask := os.umask(0))
    return {
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "blocked": os.name == "posix" and signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        "cores": sys.platform == "linux" and os.sched_getaffinity(0),
        "warnings": (warnings.filters[:], warnings.showwarning),
        "handlers": {n: l.handlers[:] for n, l in loggers.items() if getattr(l, "handlers", 0)},
        "levels": {n: l.level for n, l in loggers.items() if getattr(l, "level", 0)},
        "logging": logging.root.manager.disable,
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "rounding": (sys.float_info.min / 2, 1 + sys.float_info.epsilon * 0.75),
        "pillow": (PIL.Image.MAX_IMAGE_PIXELS, PIL.ImageFile.LOAD_TRUNCATED_IMAGES),
        "zarr": repr(zarr.config.config),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "imports": (sys.path[:], sys.meta_path[:], [n for n, m in sys.modules.items() if not m]),
        "hooks": (sys.excepthook, threading.excepthook, sys.unraisablehook, sys.stdout, sys.stderr),
        "limits": (sys.getrecursionlimit(), sys.getswitchinterval()),
        "process": (os.getcwd(), umask, locale.setlocale(locale.LC_ALL)),
        "waited for": [each for each in threading.enumerate() if not each.daemon],
    }

def check():
    for name, now in snapshot().items():
        assert now == before[name], (name, before[name], now)

before, fork_hooks, register = snapshot(), [], getattr(os, "register_at_fork", None)
os.register_at_fork = lambda **hooks: (fork_hooks.append(hooks), register(**hooks))
import tensortool as tt
check()
assert not fork_hooks and threading.active_count() == 1

from tensortool.system import native
native.set_malloc_option = lambda *_: sys.exit("only the command may tune malloc")
picture = np.zeros((600, 600, 3), np.uint8)
tt.interpolate(picture, 900, mode="bilinear", axes=(0, 1), threads=2)
tt.functional.adaptive_max_pool2d(np.ones((1, 8, 8), np.float32), 2)
for suffix in "npy", "png", "jpg", "webp", "gif", "tif":
    tt.save(path := f"{sys.argv[1]}/a.{suffix}", picture[:32, :32])
    tt.prepare([path, tt.load(path)], size=8)
check()
assert not {"numba", "torch"} & set(sys.modules)
"""

WITHOUT_EXECUTABLE_MEMORY = """
import ctypes, sys
PR_SET_MDWE = 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, 1, 0, 0, 0):
    sys.exit(77)
import numpy as np, tensortool as tt
from tensortool.backends.cpu.compile import linker, service, target
from tensortool.backends.cpu.compile.target import Specialisation

assert tt.interpolate(np.float32([0, 4]), 4, mode="linear").tolist() == [0, 1, 3, 4]
kernel = Specialisation("tiles.server", ())
code = service.shared(target.runnable()).build(kernel)
try:
    linker._link_with_llvm(code, kernel.name)
except tt.TensorToolError as error:
    print(error)
"""


def test_importing_and_calling_change_no_setting(tmp_path):
    subprocess.run([sys.executable, "-c", SNAPSHOTS, os.fspath(tmp_path)], check=True)


@pytest.mark.skipif((sys.platform, native.MACHINE) != ("linux", "x86_64"), reason="another linker")
def test_kernels_compile_and_run_where_memory_may_not_become_executable():
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXECUTABLE_MEMORY], stdout=subprocess.PIPE)
    if done.returncode == 77:
        pytest.skip("this needs Linux 6.3")
    assert done.returncode == 0
    assert b"may not make memory executable" in done.stdout


def test_the_compiler_ends_when_idle_and_starts_again(monkeypatch):
    impatient = service._START.replace("s.serve(", "s._IDLE_SECONDS = 0.2; s.serve(")
    monkeypatch.setattr(service, "_START", impatient)
    compiler, kernel = service.Compiler(target.runnable()), Specialisation("tiles.server", ())
    for _ in range(2):
        assert compiler.build(kernel)
        assert compiler._process.wait(60) == 0
    compiler.close()

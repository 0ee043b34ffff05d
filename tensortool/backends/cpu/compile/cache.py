"""Finding a kernel's machine code: in this process, then on disk, and else by compiling it.

The cache on disk is disposable: any fault in it only costs a compile.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator

from tensortool.backends.cpu.compile import linker, target
from tensortool.backends.cpu.compile.target import Option, Specialisation
from tensortool.system import native

# Called before a kernel is compiled, so that the command line can say why it waits.
on_compile: Callable[[], object] | None = None


_addresses: dict[tuple[str, tuple[Option, ...]], int] = {}
_lock = threading.Lock()
# What has been asked for, in a process that only traces jobs.
_traced: set[Specialisation] | None = None


def address(factory: str, *options: Option) -> int:
    """Load the kernel that `factory`, a "module.function" in `kernels`, makes from `options`."""
    if _traced is None:
        return _addresses.get((factory, options)) or _load(Specialisation(factory, options))
    _traced.add(Specialisation(factory, options))
    # Any C function will do that ignores its arguments and needs no GIL.
    return ctypes.cast(ctypes.pythonapi.Py_IsInitialized, ctypes.c_void_p).value or 0


@functools.cache
def function(arity: int, factory: str, *options: Option) -> Callable[..., int]:
    """Load a kernel for Python to call with integers. ctypes releases the GIL meanwhile."""
    kernel = Specialisation(factory, options)
    if _traced is not None:
        _traced.add(kernel)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(_load(kernel))


def trace(level: target.Target) -> set[Specialisation]:
    """Stop running kernels, and return a set that gathers those which `level` would use.

    From now on results are garbage: only the kernels that Python itself calls are real.
    """
    global _traced
    target.assume(level)
    _traced = set()
    return _traced


def _load(kernel: Specialisation) -> int:
    with _lock:
        if kernel not in _addresses:
            level = target.runnable()
            code = read(level.name, kernel.name) or _compile(level, kernel)
            _addresses[kernel] = linker.link(code, kernel.name)
    return _addresses[kernel]


def _compile(level: target.Target, kernel: Specialisation) -> bytes:
    from tensortool.backends.cpu.compile import service

    if on_compile:
        on_compile()
    with turn_to_compile(level.name, kernel.name):
        if code := read(level.name, kernel.name):
            return code
        code = service.shared(level).build(kernel)
        with contextlib.suppress(OSError):
            write(folder(), level.name, kernel.name, code)
    return code


def _renew_lock() -> None:
    """Give a forked child a lock of its own: the thread that held this one was not copied."""
    global _lock
    _lock = threading.Lock()


native.at_fork(after_in_child=_renew_lock)


_CPU = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# Kernels that came with this installation, for all of its users. Whoever can write here can
# change the package's Python too.
INSTALLED = os.path.join(_CPU, "compile", "installed")

_DIGEST_SIZE = 8
# Longer than a compile, and still an end to waiting for a process that has been suspended.
_LOCK_TIMEOUT_SECONDS = 60


def folder() -> str:
    """Return the user's own cache folder, which XDG_CACHE_HOME moves on every system."""
    if root := os.environ.get("XDG_CACHE_HOME", "").strip():
        return os.path.join(root, "tensortool")
    import platformdirs

    return platformdirs.user_cache_dir("tensortool", appauthor=False)


def read(level: str, name: str) -> bytes | None:
    """Return the machine code stored under `name`, if it is there and intact."""
    return read_from(INSTALLED, level, name) or read_from(folder(), level, name)


def read_from(root: str, level: str, name: str) -> bytes | None:
    try:
        with open(os.path.join(root, generation(level), f"{name}.o"), "rb") as file:
            # An entry is run as code.
            if root != INSTALLED and not native.is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    return code if checksum == _checksum(level, name, code) else None


def write(root: str, level: str, name: str, code: bytes) -> None:
    """Store machine code, so that readers find all of it or none."""
    place = make_folder(root, level)
    # Where Windows denies writing, `tempfile` would try two billion other names.
    temporary = os.path.join(place, f"{os.urandom(8).hex()}.partial")
    try:
        with open(temporary, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(_checksum(level, name, code) + code)
        os.chmod(temporary, 0o644)
        native.replace(temporary, os.path.join(place, f"{name}.o"))
    finally:
        _remove(temporary)


def make_folder(root: str, level: str) -> str:
    place = os.path.join(root, generation(level))
    for path in (root, place):
        os.makedirs(path, 0o755 if root == INSTALLED else 0o700, exist_ok=True)
    return place


@contextlib.contextmanager
def turn_to_compile(level: str, name: str) -> Iterator[None]:
    """Wait while another process compiles this kernel, as all workers of a job would at once."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            path = os.path.join(make_folder(folder(), level), f"{name}.lock")
            lock = held.enter_context(open(path, "ab", opener=native.open_descriptor)).fileno()
            for _ in range(50 * _LOCK_TIMEOUT_SECONDS):
                if native.try_lock(lock):
                    held.callback(native.unlock, lock)
                    held.callback(_remove, path)
                    break
                time.sleep(0.02)
        yield


def generation(level: str) -> str:
    """Name the folder for a level's kernels, as this version of the package defines them."""
    return f"{sys.platform}-{native.MACHINE}-{level}-{_fingerprint()}"


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _checksum(level: str, name: str, code: bytes) -> bytes:
    return _digest(generation(level).encode(), name.encode(), code)


@functools.cache
def _fingerprint() -> str:
    """Return a digest of the sources that kernels are compiled from.

    Numba's version is no part of it: the code needs no Numba, and a wheel may outlive one.
    """
    names = ["compile/compiler.py", "compile/target.py", "records.py"]
    names += ["../../plan/formulas.py"]
    for part in ("kernels", "primitives"):
        names += [f"{part}/{name}" for name in sorted(os.listdir(os.path.join(_CPU, part)))]
    sources = []
    for name in filter(lambda name: name.endswith(".py"), names):
        with open(os.path.join(_CPU, name), "rb", buffering=0) as file:
            sources.append(file.read())
    return _digest(*sources).hex()


def _digest(*parts: bytes) -> bytes:
    """Return a checksum against accidents, without the time that importing hashlib takes."""
    data = b"\0".join(parts)
    return zlib.crc32(data).to_bytes(4) + zlib.adler32(data).to_bytes(4)

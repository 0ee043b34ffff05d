"""Compiled kernels on disk. The cache is disposable: any fault in it only costs a compile."""

import contextlib
import functools
import os
import sys
import time
import zlib
from collections.abc import Iterator

from tensortool.system import native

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
    staged = os.path.join(place, f"{os.urandom(8).hex()}.partial")
    try:
        with open(staged, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(_checksum(level, name, code) + code)
        os.chmod(staged, 0o644)
        native.replace(staged, os.path.join(place, f"{name}.o"))
    finally:
        _remove(staged)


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

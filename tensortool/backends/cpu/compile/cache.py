"""Compiled kernels on disk. The cache is disposable: any fault in it only costs a compile."""

import contextlib
import functools
import hashlib
import importlib.util
import os
from pathlib import Path

import llvmlite
import platformdirs

from tensortool.backends.cpu.compile import target

_DIGEST_SIZE = 16


def folder() -> Path:
    return platformdirs.user_cache_path("tensortool", appauthor=False)


def read(name: str) -> bytes | None:
    """Return the machine code stored under `name`, if it is there and intact."""
    try:
        with _path(name).open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    return code if checksum == _checksum(name, code) else None


def write(name: str, code: bytes) -> None:
    import tempfile

    path = _path(name)
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        handle, staged = tempfile.mkstemp(dir=path.parent)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(name, code) + code)
            Path(staged).replace(path)
        finally:
            Path(staged).unlink(missing_ok=True)


def _is_private(status: os.stat_result) -> bool:
    """An entry is run as code, so it must be one that no other user could have written."""
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022


def _path(name: str) -> Path:
    return folder() / _generation() / f"{name}.o"


def _checksum(name: str, code: bytes) -> bytes:
    return _digest(_generation().encode(), name.encode(), code)


@functools.cache
def _generation() -> str:
    """Fingerprint all that machine code depends on besides its specialisation."""
    cpu = Path(__file__).parents[1]
    sources = [cpu / "compile/compiler.py", cpu / "compile/target.py", cpu / "records.py"]
    sources += sorted([*cpu.glob("kernels/*.py"), *cpu.glob("primitives/*.py")])
    # Asking Numba or importlib.metadata for the version would take longer than a small job.
    numba = importlib.util.find_spec("numba")
    assert numba is not None
    assert numba.origin is not None
    sources.append(Path(numba.origin).with_name("_version.py"))
    versions = repr((llvmlite.__version__, target.current())).encode()
    return _digest(versions, *(source.read_bytes() for source in sources)).hex()


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()[:_DIGEST_SIZE]

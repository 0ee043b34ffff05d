"""All that differs between operating systems. No other module asks which one it is on."""

import _imp
import contextlib
import errno
import functools
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import IO, Any

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = _kernel.ReOpenFile.restype = ctypes.c_ssize_t
    _kernel.VirtualAlloc.restype = ctypes.c_ssize_t
    _READ, _WRITE, _SHARE_ALL = 1 << 31, 1 << 30, 7
    _ACTIONS = {os.O_CREAT | os.O_EXCL: 1, 0: 3, os.O_CREAT: 4}  # create, open, or either
    _COMMIT_AND_RESERVE, _PAGE_READ_WRITE, _PAGE_READ_EXECUTE = 0x3000, 0x04, 0x20
    _seeking = threading.Lock()
    _console_handlers: list[object] = []  # Windows calls them for as long as the process lives

    # Python's own, which may not be the processor's: x64 programs run on ARM too.
    MACHINE = "arm64" if "ARM64" in sys.version else "amd64" if "AMD64" in sys.version else "x86"
    CUDA_DRIVER = "nvcuda.dll"
    MOST_PROCESSES = 61  # in one pool, which waits for them all in one call
    # Popen's keywords for a child that gets no Ctrl-C, and opens no window.
    DETACHED: dict[str, Any] = {"creationflags": 0x08000000}
else:
    import fcntl

    MACHINE = os.uname().machine
    CUDA_DRIVER = "libcuda.so.1"
    MOST_PROCESSES = 256
    DETACHED: dict[str, Any] = {"start_new_session": True}

# On macOS, system libraries run threads that a fork would break.
FORKS_SAFELY = sys.platform == "linux"
# Some systems refuse a single transfer of 2 GiB or more.
_MOST_BYTES = 1 << 30
_MAP_FIXED = 0x10  # Linux's, which the module mmap lacks
# The options of glibc's `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# glibc's own bounds on the size of the blocks that it keeps.
_LEAST_BLOCK, _LARGEST_BLOCK = 128 << 10, 32 << 20
# How long a fork waits for an import, which may itself be waiting for the thread that forks.
_PATIENCE_SECONDS = 30


# Paths


def native_path(path: str) -> str:
    """Spell a path from a command line with `os.sep`, and the null device as `os.devnull`."""
    if sys.platform == "win32":
        return os.devnull if path.lower() in ("nul", "/dev/null") else path.replace("/", os.sep)
    return path


def expand_wildcards(path: str) -> list[str]:
    """Expand * and ? on Windows, whose shells do not. No name there can hold either."""
    if sys.platform == "win32" and ("*" in path or "?" in path):
        import glob

        return sorted(glob.glob(path.replace("[", "[[]"))) or [path]
    return [path]


# Files


def open_descriptor(path: str, flags: int) -> int:
    """Open a file so that it may be renamed or removed while it is open. Never truncates."""
    if sys.platform == "win32":
        sys.audit("open", path, None, flags)  # as os.open does
        access, action = DWORD(_READ | _WRITE), _ACTIONS[flags & (os.O_CREAT | os.O_EXCL)]
        return _descriptor(_kernel.CreateFileW(path, access, _SHARE_ALL, None, action, 0, None))
    return os.open(path, flags & ~os.O_TRUNC, 0o666)


def read_at(descriptor: int, position: int, buffer: memoryview) -> int:
    """Read some bytes, from any thread, without moving the descriptor's position."""
    if sys.platform == "win32":
        handle = HANDLE(msvcrt.get_osfhandle(descriptor))
        with io.FileIO(_descriptor(_kernel.ReOpenFile(handle, DWORD(_READ), _SHARE_ALL, 0))) as own:
            own.seek(position)
            return own.readinto(buffer[:_MOST_BYTES])
    return os.preadv(descriptor, [buffer[:_MOST_BYTES]], position)


def write_at(descriptor: int, position: int, data: memoryview) -> int:
    """Write some bytes, from any thread. The descriptor's position may move."""
    if sys.platform == "win32":
        with _seeking:
            os.lseek(descriptor, position, os.SEEK_SET)
            return os.write(descriptor, data[:_MOST_BYTES])
    return os.pwrite(descriptor, data[:_MOST_BYTES], position)


def replace(source: str | os.PathLike[str], destination: str | os.PathLike[str]) -> None:
    """Rename over a file. On Windows, retry while a virus scanner or an indexer has either open."""
    if sys.platform == "win32":
        for attempt in range(8):
            with contextlib.suppress(PermissionError):
                return os.replace(source, destination)
            time.sleep(0.004 * 2**attempt)
        raise PermissionError(errno.EACCES, "access is denied; another program may have it open")
    os.replace(source, destination)


def free_space(descriptor: int, path: str | None) -> int | None:
    """Return the bytes that are left on an open file's disk, if that can be told."""
    if sys.platform == "win32":
        import shutil

        return shutil.disk_usage(os.path.dirname(os.path.abspath(path))).free if path else None
    disk = os.fstatvfs(descriptor)
    # Some network file systems report no sizes.
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else None


def allocate(descriptor: int, start: int, size: int) -> None:
    """Reserve disk space on Linux, if that is quick: `posix_fallocate` may touch every block."""
    if sys.platform == "linux":
        import ctypes

        _libc().fallocate(descriptor, 0, ctypes.c_long(start), ctypes.c_long(size))


def copy_permissions(status: os.stat_result, descriptor: int) -> None:
    """Give an open file another's owner and mode. On Windows a file takes its folder's."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # only root may give a file away
            os.fchown(descriptor, status.st_uid, status.st_gid)
        with contextlib.suppress(OSError):  # not every file system has modes
            os.fchmod(descriptor, status.st_mode & 0o777)


def is_private(status: os.stat_result) -> bool:
    """Tell whether no other user could have written a file. On Windows its folder sees to that."""
    if sys.platform == "win32":
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022


def open_file_limit() -> int:
    """Return how many files this process may have open at once, or 512 if no limit is given."""
    if sys.platform != "win32" and (limit := os.sysconf("SC_OPEN_MAX")) > 0:
        return limit
    return 512


def try_lock(descriptor: int) -> bool:
    """Lock an open file, or return False at once if another process holds the lock."""
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock(descriptor: int) -> None:
    """Release a lock. Closing the file would not, if a fork has copied the descriptor."""
    if sys.platform == "win32":
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


# Pipes and terminals


def widen_pipe(descriptor: int) -> None:
    """Ask for a larger pipe buffer, so that the two ends take turns less often."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # only a matter of speed
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)


def is_closed_pipe(error: OSError) -> bool:
    """Tell whether a write to a pipe has failed because its reader has gone."""
    return error.errno == errno.EPIPE or (sys.platform == "win32" and error.errno == errno.EINVAL)


def is_terminal(file: IO[Any]) -> bool:
    """Tell whether a file is a terminal. Windows' `isatty` is true of the null device too."""
    if sys.platform == "win32" and file.isatty():
        handle = HANDLE(msvcrt.get_osfhandle(file.fileno()))
        return bool(_kernel.GetConsoleMode(handle, ctypes.byref(DWORD())))
    return file.isatty()


# Processes


def at_fork(**hooks: Callable[[], object]) -> None:
    """Register hooks as `os.register_at_fork` does, on systems that can fork."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


@functools.cache
def wait_for_imports_before_forks() -> None:
    """Have every fork wait until no other thread is in one of this package's imports.

    The child would inherit half a module and its lock, and wait for ever on its first use of it.
    Call this at the package's first use, so that a program which only imports it has no hook.
    """
    at_fork(before=_hold_imports, after_in_parent=_release_imports, after_in_child=_release_imports)


def _release_imports() -> None:
    # A fork that began before the hook was there never took the lock.
    with contextlib.suppress(RuntimeError):
        _imp.release_lock()


def _hold_imports() -> None:
    """Return with the interpreter's import lock, which keeps further imports from starting."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    _imp.acquire_lock()
    while _others_are_importing() and time.monotonic() < deadline:
        _imp.release_lock()
        try:
            time.sleep(0.005)
        finally:
            _imp.acquire_lock()


def _others_are_importing() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(_imports_for_us, frames.values()))


def _imports_for_us(frame: FrameType | None) -> bool:
    """Tell whether our code has led to an import, as `np.unique` leads to that of `numpy.ma`."""
    is_importing = False
    while frame:
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        if is_importing and str(frame.f_globals.get("__name__")).partition(".")[0] == "tensortool":
            return True
        frame = frame.f_back
    return False


def on_signals(end: Callable[[int], object], thread_name: str) -> None:
    """Call `end` on a thread of its own, with the number of a signal that asks us to stop.

    Call this before any other thread starts. What is ignored, as under nohup, stays ignored.
    """
    if sys.platform == "win32":

        def handle(event: int) -> bool:
            """The events are Ctrl-C, Ctrl-Break, and three ways for the console to close."""
            number = signal.SIGINT if event < 2 else signal.SIGTERM
            if signal.getsignal(number) != signal.SIG_IGN:
                end(number)
            return True

        _console_handlers.append(handler := ctypes.WINFUNCTYPE(ctypes.c_int, DWORD)(handle))
        _kernel.SetConsoleCtrlHandler(handler, True)
    else:
        wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        signals = {number for number in wanted if signal.getsignal(number) != signal.SIG_IGN}
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        threading.Thread(
            target=lambda: end(signal.sigwait(signals)), name=thread_name, daemon=True
        ).start()


def unblock_signals() -> None:
    """Unblock the signals in a child process, which inherits the mask that `on_signals` set."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, ())


@contextlib.contextmanager
def spawning() -> Iterator[None]:
    """Keep Ctrl-C from the workers that are spawned in this block, even while they start."""
    if sys.platform == "win32":
        _kernel.SetConsoleCtrlHandler(None, True)  # children inherit this
        try:
            yield
        finally:
            _kernel.SetConsoleCtrlHandler(None, False)
    else:
        from multiprocessing import resource_tracker

        # Children inherit the blocked signals, which starting the tracker would unblock.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        yield


def allowed_cores() -> int:
    """Count the cores that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def cores_by_quota(root: str = "/") -> int | None:
    """Return the cores, rounded up, that Linux's control groups allow this process."""
    limits = []
    for folder, names in _control_groups(root):
        # A missing file, and "max" or -1 for the quota, all mean no limit.
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join(_read(folder, name) for name in names).split())
            if quota > 0:
                limits.append(-(-quota // period))
    return min(limits, default=None)


def _control_groups(root: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Give the folder of our group and of each above it, with the files that hold its quota."""
    with contextlib.suppress(OSError, ValueError):
        for line in _read(root, "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            mount = os.path.join(root, "sys/fs/cgroup", "cpu" if controllers else "")
            parts = path.rstrip("/").split("/")
            for depth in range(len(parts)):
                yield os.path.join(mount, *parts[: depth + 1]), names


def _read(folder: str, name: str) -> str:
    with open(os.path.join(folder, name), "rb") as file:
        return os.fsdecode(file.read())


# Memory


def set_malloc_option(option: int, value: int) -> None:
    """Call `mallopt`, which only glibc has."""
    if sys.platform == "linux" and hasattr(_libc(), "mallopt"):
        _libc().mallopt(option, value)


def share_among_threads() -> None:
    """Have all threads share one malloc arena. Else each keeps up to 64 MiB that it has freed."""
    set_malloc_option(_M_ARENA_MAX, 1)


def keep_at_most(size: int) -> None:
    """Have this process keep about `size` of what it frees, and give the rest back.

    Left to itself, glibc may keep less than one file needs, whose pages are then new each time.
    """
    block = min(max(size // 2, _LEAST_BLOCK), _LARGEST_BLOCK)
    set_malloc_option(_M_MMAP_THRESHOLD, block)
    set_malloc_option(_M_TRIM_THRESHOLD, 2 * block)


def map_code(size: int, fill: Callable[[int], object]) -> int | None:
    """Load machine code: have `fill` write to new memory, and make that executable and read-only.

    Returns its address, or None if the system refuses. A `mmap.mmap` would be unmapped as Python
    exits, while other threads may still run the code.
    """
    import ctypes
    import mmap

    length = ctypes.c_size_t(size)
    if sys.platform == "win32":
        base: int = _kernel.VirtualAlloc(None, length, _COMMIT_AND_RESERVE, _PAGE_READ_WRITE)
        if not base:
            return None
        fill(base)
        before = ctypes.byref(DWORD())
        failed = not _kernel.VirtualProtect(HANDLE(base), length, _PAGE_READ_EXECUTE, before)
    else:
        libc, access = _libc(), mmap.PROT_READ | mmap.PROT_WRITE
        libc.mmap.restype, kind = ctypes.c_ssize_t, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        base: int = libc.mmap(None, length, access, kind, -1, ctypes.c_long(0))
        if base == -1:
            return None
        fill(base)
        address, access = ctypes.c_void_p(base), mmap.PROT_READ | mmap.PROT_EXEC
        failed = libc.mprotect(address, length, access)
        if failed and sys.platform == "linux":
            # Where written memory may not be run, as under MemoryDenyWriteExecute, a file may.
            with contextlib.suppress(OSError), open(os.memfd_create("kernel"), "wb") as file:
                file.write(ctypes.string_at(base, size))
                file.flush()
                kind, start = mmap.MAP_PRIVATE | _MAP_FIXED, ctypes.c_long(0)
                failed = libc.mmap(address, length, access, kind, file.fileno(), start) != base
    return None if failed else base


if sys.platform == "win32":

    def _descriptor(handle: int) -> int:
        if handle == -1:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

else:

    @functools.cache
    def _libc() -> Any:
        import ctypes

        return ctypes.CDLL(None)

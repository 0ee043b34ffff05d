"""The compiler as a child process.

There Numba and LLVM cannot be left half imported by Ctrl-C, cannot abort the caller or see its
NUMBA_* settings, and can run side by side.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from typing import IO

from tensortool.backends.cpu.compile import target
from tensortool.backends.cpu.compile.target import Specialisation
from tensortool.errors import TensorToolError
from tensortool.system import native

_START = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as s; s.serve(sys.argv[1])"
# After this long with nothing to do the child ends, and gives its memory back.
_IDLE_SECONDS = 10


class Compiler:
    """Compiles for one level, for one thread at a time. Its process starts when first needed."""

    def __init__(self, level: target.Target) -> None:
        self._level = level
        self._process: subprocess.Popen[bytes] | None = None

    def build(self, kernel: Specialisation) -> bytes:
        if not _has_interpreter():
            return _build(kernel)
        answer = self._ask(kernel)
        if answer == 0:  # It had just ended for lack of work.
            answer = self._ask(kernel)
        if isinstance(answer, bytes):
            return answer
        cause = f"the compiler ended with status {answer}" if isinstance(answer, int) else answer
        raise TensorToolError(
            f"cannot compile the kernel {kernel.name}: {cause}",
            hint="check that Numba imports, and that there is memory for another process",
        )

    def _ask(self, kernel: Specialisation) -> object:
        """Return machine code, an error's text, or the status with which the process ended."""
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = _start(self._level)
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(pickle.dumps(kernel))
            return _receive(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            return process.wait()
        except BaseException:
            self.close()  # Its answer would be taken for the next kernel's.
            raise

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            # In a fork this only closes the pipes: Popen sees that the process is not its child.
            with process:
                process.kill()


@functools.cache
def shared(level: target.Target) -> Compiler:
    """Return this process's compiler for a level. Starting one takes as long as a kernel."""
    compiler = Compiler(level)
    atexit.register(compiler.close)
    native.at_fork(after_in_child=compiler.close)
    return compiler


def _has_interpreter() -> bool:
    """Tell whether the executable is Python. In uWSGI or QGIS it may be the host program."""
    program = os.path.basename(sys.executable or "")
    return program.lower().startswith("python") and not getattr(sys, "frozen", False)


def _start(level: target.Target) -> "subprocess.Popen[bytes]":
    settings = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    settings |= {"NUMBA_CPU_NAME": level.processor, "NUMBA_CPU_FEATURES": ""}
    return subprocess.Popen(
        [sys.executable, "-c", _START, level.name, *map(str, sys.path)],
        bufsize=0,  # A fork must find no buffer locked.
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=settings | {"OPENBLAS_NUM_THREADS": "1"},
        **native.DETACHED,  # Ctrl-C is the caller's to answer.
    )


def _receive(pipe: IO[bytes]) -> object:
    """Read through a buffer of this call's own: a pipe may give less than it is asked for."""
    with open(pipe.fileno(), "rb", closefd=False) as buffered:
        return pickle.load(buffered)


def serve(level: str) -> None:
    """Answer each request with machine code or an error's text, while the caller has more."""
    native.unblock_signals()
    gc.set_threshold(100_000)
    target.assume(target.LEVELS[level])
    # A stray print must not pass for an answer. And on Windows, a library that looks at standard
    # input as it loads would wait for our read of it to end.
    questions, answers, nowhere = os.dup(0), os.dup(1), os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    requests: queue.SimpleQueue[Specialisation] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(questions, requests), daemon=True).start()
    with contextlib.suppress(OSError, queue.Empty), open(answers, "wb") as pipe:
        while True:
            kernel = requests.get(timeout=_IDLE_SECONDS)
            try:
                _import_numba_only_to_compile()
                pickle.dump(_build(kernel), pipe)
            except Exception as error:
                pickle.dump("".join(traceback.format_exception_only(error)).strip(), pipe)
            pipe.flush()
    os._exit(0)


def _import_numba_only_to_compile() -> None:
    """Numba refuses to load where memory may not become executable, but here no code is run."""
    import llvmlite.binding as llvm

    llvm.check_jit_execution = lambda: None
    from tensortool.backends.cpu.compile import compiler

    compiler.skip_jit()


def _listen(descriptor: int, requests: queue.SimpleQueue[Specialisation]) -> None:
    """Queue the requests, and end the process with its caller, even in the middle of a kernel."""
    try:
        with open(descriptor, "rb") as pipe:
            while True:
                requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def _build(kernel: Specialisation) -> bytes:
    from tensortool.backends.cpu.compile import compiler

    module, function = kernel.factory.split(".")
    family = importlib.import_module(f"tensortool.backends.cpu.kernels.{module}")
    return compiler.build(kernel.name, getattr(family, function)(*kernel.options))

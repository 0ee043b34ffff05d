"""The real command, in a process of its own."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time

from tests.support.posix import skip_without_posix

COMMAND = [sys.executable, "-m", "tensortool"]
PATIENCE = 120


def environment(**extra):
    # Unbuffered output would hide a result that is never flushed.
    hidden = ("PYTHONUNBUFFERED", "NO_COLOR", "FORCE_COLOR", "OPENBLAS_NUM_THREADS")
    return {name: value for name, value in os.environ.items() if name not in hidden} | extra


@contextlib.contextmanager
def started(line, env=None, **settings):
    # A shell starts background jobs with Ctrl-C ignored, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    arguments = [*COMMAND, *shlex.split(line)]
    with subprocess.Popen(arguments, env=env or environment(), **pipes | settings) as process:
        try:
            yield process
        finally:
            process.kill()


def shell(script):
    """Run a bash script in which `tensortool` is the command."""
    skip_without_posix("bash")
    preamble = f'set -eo pipefail; tensortool() {{ {shlex.join(COMMAND)} "$@"; }}\n'
    return subprocess.run(
        ["bash", "-c", preamble + script],
        env=environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=PATIENCE,
    )


def on_terminal(line, streams=("stderr",), meanwhile=lambda process, shown: None, **variables):
    """Return the exit status and all that was shown on a terminal that these streams are on."""
    skip_without_posix("a pseudo-terminal")
    ours, theirs = os.openpty()
    env = environment(TERM="xterm", COLUMNS="100", **variables)
    with (
        started(line, env, **dict.fromkeys(streams, theirs)) as process,
        open(ours, "rb", 0) as tty,
    ):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal with an error
            while data := tty.read(4096):
                shown += data
                meanwhile(process, shown)
        return process.wait(PATIENCE), shown.decode()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)

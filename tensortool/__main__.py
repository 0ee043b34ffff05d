"""The entry point: settings for the whole process, and then the command line."""

import os
import sys

from tensortool.cli.main import program
from tensortool.formats.io import interrupts


def main() -> None:
    # NumPy would start a BLAS thread for each core, which takes time, and nothing here uses BLAS.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    interrupts.exit_on_signals()
    try:
        program(prog_name="tensortool")
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """The command has reported that failure, and Python would report it again as it exits."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


if __name__ == "__main__":
    main()

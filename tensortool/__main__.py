"""The entry point: settings for the whole process, and then the command line."""

import os

from tensortool.cli.main import program
from tensortool.formats.io import interrupts


def main() -> None:
    # NumPy would start a BLAS thread for each core, which takes time, and nothing here uses BLAS.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    interrupts.exit_on_signals()
    program(prog_name="tensortool")


if __name__ == "__main__":
    main()

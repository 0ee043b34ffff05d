"""The entry point: settings for the whole process, and then the command line."""

import gc
import os
import sys
import warnings

from tensortool.system import interrupts
from tensortool.system.streams import prepare_standard_streams


def main() -> None:
    # NumPy would start a BLAS thread for each core, which takes time, and nothing here uses BLAS.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # After a signal, multiprocessing's tracker removes a pool's semaphores, and need not say so.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    warnings.filterwarnings("ignore", "Numcodecs codecs are not in")
    # Imports make many objects and no garbage. Looking for some would take a tenth of a command.
    gc.set_threshold(100_000)
    interrupts.exit_on_signals()
    prepare_standard_streams()

    from tensortool.cli.main import program

    try:
        # Click would expand the patterns of --include and --exclude too.
        program(prog_name="tensortool", windows_expand_args=False)
    finally:
        _drop_unwritable_output()
        gc.freeze()  # Nor is there any need to look as the process ends.


def _drop_unwritable_output() -> None:
    """The command has reported that failure, and Python would report it again as it exits."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


if __name__ == "__main__":
    main()

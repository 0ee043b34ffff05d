"""The entry point: settings for the whole process, and then the command line."""

import gc
import os
import threading

from tensortool.backends import preload
from tensortool.formats.io import interrupts


def main() -> None:
    # NumPy would start a BLAS thread for each core, which takes time, and nothing here uses BLAS.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    interrupts.exit_on_signals()
    preload.start()
    # Imports make no garbage, and looking for some takes a tenth of a short command.
    gc.disable()
    threading.Timer(0.5, gc.enable).start()

    from tensortool.cli.main import program

    try:
        program(prog_name="tensortool")
    except SystemExit as ending:
        # Every output is closed or flushed by now. Unloading the modules would take another
        # tenth, and would complain again about a standard output that has failed.
        os._exit(int(ending.code or 0))


if __name__ == "__main__":
    main()

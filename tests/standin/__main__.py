"""Run Python under the stand-in driver: `python -m tests.standin FOLDER ARGS...`.

The driver and the translated kernels are kept in FOLDER.
"""

import os
import shlex
import sys
from pathlib import Path

from tests.standin.build import HERE, shared_library

DRIVER = "libcuda.so.1"


def main(folder, *arguments):
    folder = Path(folder).absolute()
    source = "".join(f'#include "{path.name}"\n' for path in sorted(HERE.glob("*.c")))
    driver = shared_library(source, folder, DRIVER, "-O2", "-Wall", "-Wl,-Bsymbolic")
    builder = shlex.join([sys.executable, "-S", "-m", "tests.standin.build", str(folder)])
    libraries = [str(driver.parent), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(libraries)
    os.environ["STANDIN_BUILDER"] = f"cd {shlex.quote(str(HERE.parent.parent))} && {builder}"
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Compiling the driver and the translated kernels, each once.

The driver runs this module on a file of PTX, and loads the library whose path it prints.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from tests.standin.ptx import translate

HERE = Path(__file__).parent
# As in PTX, integers wrap around and a product is rounded before it is added.
FLAGS = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-fwrapv", "-ffp-contract=off", f"-I{HERE}"]


def shared_library(source, folder, name, *flags):
    included = "".join(path.read_text() for path in sorted(HERE.glob("*.[ch]")))
    library = folder / hashlib.sha256((source + included).encode()).hexdigest()[:24] / name
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        staged = library.with_name(str(os.getpid()))
        command = ["gcc", *FLAGS, *flags, f"-Wl,-soname,{name}", "-xc", "-", "-o", staged, "-lm"]
        subprocess.run(command, input=source, text=True, check=True)
        staged.replace(library)
    return library


if __name__ == "__main__":
    folder, ptx = map(Path, sys.argv[1:])
    # A cubin ends each line of its PTX with a zero.
    source = translate(ptx.read_text().replace("\0", "\n"))
    print(shared_library(source, folder, "kernel.so", "-O0", "-w"), end="")

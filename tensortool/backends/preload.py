"""Mapping LLVM on a second core while the first imports Click, which saves 3% of a command."""

import ctypes
import os
import threading

import llvmlite.utils


def start() -> None:
    """Only a head start: llvmlite opens the library itself later, and reports any failure."""
    path = os.path.join(llvmlite.__path__[0], "binding", llvmlite.utils.get_library_name())
    # Unlike ctypes.CDLL(path), a foreign call releases the GIL.
    dlopen = ctypes.CDLL(None).dlopen
    threading.Thread(target=dlopen, args=(os.fsencode(path), os.RTLD_NOW), daemon=True).start()

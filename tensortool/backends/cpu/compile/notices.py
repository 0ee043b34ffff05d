"""A hook through which the command line learns that a kernel is about to be compiled."""

from collections.abc import Callable

on_compile: Callable[[], object] | None = None

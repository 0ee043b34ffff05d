"""Compiling kernels before any job needs them."""

"""Kernel factories. Each returns a plain function of integers for `compiler.build`."""

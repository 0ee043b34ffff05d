"""The kernel families. Each function makes a `Kernel` for given types and a number of passes.

No thread waits for another or reads what another writes in the same launch.
"""

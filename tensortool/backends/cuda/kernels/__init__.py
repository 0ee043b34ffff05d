"""The kernel families. Each function makes a `Kernel` for given types and a shape of loops.

No thread reads what another writes in the same launch. Only a pool's teams wait for each other.
"""

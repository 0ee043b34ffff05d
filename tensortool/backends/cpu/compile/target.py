"""The processor that kernels are compiled for."""

import functools
import os
from typing import Any, NamedTuple

from tensortool.errors import OptionError

# What TENSORTOOL_CPU may name instead of this processor: LLVM's name and features for each.
BASELINES = {"generic": ("generic", ""), "avx2": ("haswell", "+avx2,+fma")}


class Target(NamedTuple):
    triple: str
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@functools.cache
def current() -> Target:
    import llvmlite.binding as llvm

    host = Target(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )
    if not (wanted := os.environ.get("TENSORTOOL_CPU")):
        return host
    if wanted not in BASELINES or (wanted == "avx2" and not host.has("avx2")):
        raise OptionError(
            f"TENSORTOOL_CPU is {wanted!r}, which this processor cannot run",
            hint="unset it, or set it to generic or avx2",
        )
    return Target(host.triple, *BASELINES[wanted])


def machine() -> Any:
    """Make an LLVM target machine. An execution engine takes its own for good."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = current()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=name, features=features, opt=3, jit=True
    )

"""What machine code is made for: an instruction-set level, and a kernel with its options."""

import functools
import os
from typing import Any, NamedTuple

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from tensortool.errors import OptionError
from tensortool.system import native


class Target(NamedTuple):
    """An instruction-set level, such as AVX2.

    Machine code for one level runs on every processor that has it, so it can be shared.
    """

    name: str
    # LLVM's names for the least such processor, and for the extensions that kernels may use.
    processor: str
    features: tuple[str, ...] = ()
    # NumPy's names for what a processor must have.
    needs: tuple[str, ...] = ()
    code_model: str = "jitdefault"

    def has(self, feature: str) -> bool:
        return feature in self.features

    @property
    def shuffles_bytes(self) -> bool:
        """Whether one instruction reorders 16 bytes as a table in a register says."""
        return self.has("avx2") or self.has("neon")

    @property
    def converts_halves(self) -> bool:
        """Whether instructions convert between float16 and float32."""
        return self.has("f16c") or self.has("neon")

    @property
    def register_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16


_AVX2 = ("sse4.1", "avx", "avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_X86 = (
    Target("generic", "generic"),
    Target("avx2", "x86-64-v3", _AVX2, ("AVX2", "FMA3", "F16C")),
    Target("avx512", "x86-64-v4", _AVX512, ("AVX2", "FMA3", "F16C", "AVX512_SKX")),
)
# Every 64-bit ARM processor has NEON, and the kernels need no more.
# The large code model would rebuild the addresses of constants inside their loops.
ARM = Target("generic", "generic", ("neon",), code_model="small")
_BY_MACHINE = {"x86_64": _X86, "amd64": _X86, "aarch64": (ARM,), "arm64": (ARM,)}
# This architecture's, from the lowest up.
LEVELS = {level.name: level for level in _BY_MACHINE.get(native.MACHINE, _X86[:1])}

_assumed: Target | None = None


def current() -> Target:
    """Return the level that kernels are chosen for."""
    return _assumed or runnable()


def assume(level: Target) -> None:
    """Make `level` current, in a process that exists to prepare that level's kernels."""
    global _assumed
    _assumed = level


@functools.cache
def runnable() -> Target:
    """Return the level that TENSORTOOL_CPU names, or else this processor's highest."""
    # NumPy has asked the processor already. Loading LLVM to ask would take longer than a small job.
    present = _multiarray_umath.__cpu_features__
    names = [name for name, level in LEVELS.items() if all(map(present.get, level.needs))]
    wanted = os.environ.get("TENSORTOOL_CPU") or names[-1]
    if wanted not in names:
        raise OptionError(
            f"TENSORTOOL_CPU is {wanted!r}, which this processor cannot run",
            hint=f"unset it, or set it to {' or '.join(names)}",
        )
    return LEVELS[wanted]


def machine() -> Any:
    """Make an LLVM target machine. An execution engine takes its own for good."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=current().processor, opt=3, codemodel=current().code_model, jit=True
    )


Option = str | int | None


class Specialisation(NamedTuple):
    """A "module.function" in `kernels`, and the options from which that makes one kernel."""

    factory: str
    options: tuple[Option, ...]

    @property
    def name(self) -> str:
        return "_".join([*self.factory.split("."), *map(str, self.options)])

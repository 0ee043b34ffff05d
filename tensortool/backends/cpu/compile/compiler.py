"""Numba as an ahead-of-time compiler: a kernel becomes an object file that needs no Numba."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
from numba.core import codegen
from numba.core.registry import CPUDispatcher

from tensortool.backends.cpu.compile import target

F = TypeVar("F", bound=Callable[..., Any])

# Kernels neither allocate nor raise, so they need no run-time library.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "forceinline": True}


def inline(function: F) -> F:
    """Mark a part of a kernel. It is compiled into its callers, so naming it costs nothing."""
    # Not `njit`, which NUMBA_DISABLE_JIT would turn off: kernels cannot run as Python.
    options = {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
    return cast(F, CPUDispatcher(function, targetoptions=options))


def build(name: str, kernel: Callable[..., int]) -> bytes:
    """Compile a function of integers to an object file, as the symbol `name`."""
    machine = target.machine()
    return bytes(machine.emit_object(standalone_module(name, kernel, machine)))


def standalone_module(name: str, kernel: Callable[..., int], machine: Any) -> Any:
    """Return LLVM's code for the kernel, optimised for `machine`, with nothing of Numba's left."""
    signature = numba.int64(*[numba.int64] * len(inspect.signature(kernel).parameters))
    compiled = numba.cfunc(signature, **_OPTIONS)(kernel)

    module = llvm.parse_assembly(compiled.inspect_llvm(), llvm.create_context())
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name == compiled.native_name:
            symbol.name = name
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    _optimise(module, machine)
    needed = [f.name for f in module.functions if f.is_declaration and f.name[:5] != "llvm."]
    assert not needed, f"kernel {name} can raise or allocate: it calls {needed}"
    return module


@functools.cache
def skip_jit() -> None:
    """Stop Numba from also making machine code, which nobody runs, for each part of a kernel.

    Nothing else that Numba compiles in this process can then be called. Should these methods be
    renamed, compiling is only slower.
    """

    def finalise(library: Any, _function: str) -> int:
        library._ensure_finalized()
        return 1

    codegen.JITCodeLibrary._finalize_specific = lambda library: None
    codegen.JITCodeLibrary.get_pointer_to_function = finalise
    codegen.JITCPUCodegen.set_env = lambda generator, name, environment: None


def _optimise(module: Any, machine: Any) -> None:
    """With one entry point left, LLVM sees that Numba's error paths are never taken."""
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    # The vectors are explicit, and the loops are short: unrolling only adds set-up.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)

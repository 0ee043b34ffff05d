"""Checks the code that LLVM makes of the kernels for ARM processors, from any machine.

Run `python -m tests.backends.cpu.neon [--show] [NAME_PATTERN]`. It takes the kernels that
`precompile` would build there, and reads their loops.
"""

import argparse
import gc
import importlib
import re
import sys
from collections import defaultdict

import llvmlite.binding as llvm

from tensortool.backends.cpu.compile import compiler, target
from tensortool.inspection.precompile import trace

# Users get the first, which runs everywhere. The others show that nothing depends on its tuning.
PROCESSORS = (
    ("aarch64-linux-gnu", "generic"),
    ("arm64-apple-macosx", "generic"),
    ("aarch64-linux-gnu", "neoverse-n1"),
    ("aarch64-linux-gnu", "neoverse-v2"),
    ("arm64-apple-macosx", "apple-m1"),
)


VECTOR = re.compile(r"\b(v\d+\.|q\d)|^\w+\.\d+[bhsd]\b")
# A reload alone fetches a constant, as any load would.
VECTOR_SPILL = re.compile(r"\bq\d.*Spill")
# These build tables once for a shape, or move tiles, threads or single elements about.
LEFT_OUT = (
    "calls.entry",
    "permuted.build_table",
    "shuffled.build_table",
    "tables.",
    "tiles.leader",
    "tiles.runner",
    "tiles.server",
    "maximum.unpool",
)
# The last option of these is their lanes.
SWEEPS = ("blend.weighted_sum", "fixed.weighted_sum", "maximum.", "sweep.pick")
# What a kernel's loops must have, by the start of its name.
WANTED = {
    "fixed_weighted_sum_int16": ("[su]mlal",),
    "fixed_weighted_sum_int32": ("tbl", "mla"),
    "shuffled_copy": ("tbl",),
    "shuffled_paired_sum": ("tbl", "smull"),
}


def machine(triple, processor):
    made = llvm.Target.from_triple(triple).create_target_machine(
        cpu=processor, opt=3, jit=True, codemodel="small"
    )
    made.set_asm_verbosity(True)
    return made


def vector_loops(assembly):
    """Return the instructions of each loop that works on vectors, without its inner loops'."""
    loops = defaultdict(list)
    for block in re.split(r"^(?=\.?LBB\d+_\d+:|(?://|;) %bb\.\d+:)", assembly, flags=re.M):
        # LLVM's comments say which loop a block begins, or lies in.
        name = re.match(r"\.?L(BB\d+_\d+)", block) if "Loop Header" in block else None
        if header := name or re.search(r"in Loop: Header=(BB\d+_\d+)", block):
            loops[header[1]] += re.findall(r"^\t([a-z].*)", block, re.M)
    return [loop for loop in loops.values() if 5 * count(VECTOR, loop) >= len(loop)]


def count(pattern, instructions):
    return sum(bool(re.search(pattern, line)) for line in instructions)


def faults(kernel, loops):
    instructions = [line for loop in loops for line in loop]
    if spills := count(VECTOR_SPILL, instructions):
        yield f"{spills} vector spills"
    # With fewer lanes, a kernel is for runs too short to fill a register.
    if kernel.factory.startswith(SWEEPS) and kernel.options[-1] <= 8:
        return
    if not loops:
        yield "no vectorised loop"
    wanted = next((names for start, names in WANTED.items() if kernel.name.startswith(start)), ())
    yield from (f"no {name}" for name in wanted if not count(f"^{name}", instructions))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="")
    parser.add_argument("--show", action="store_true", help="print the loops")
    arguments = parser.parse_args()

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target.LEVELS["neon"] = target.ARM
    kernels = [
        kernel
        for kernel in trace("neon", is_common=False)
        if re.search(arguments.name, kernel.name) and not kernel.factory.startswith(LEFT_OUT)
    ]
    compiler.skip_jit()
    gc.set_threshold(100_000)  # Numba makes many objects, and little garbage
    failures = 0
    for kernel in kernels:
        module, function = kernel.factory.split(".")
        family = importlib.import_module(f"tensortool.backends.cpu.kernels.{module}")
        source = getattr(family, function)(*kernel.options)
        optimised = compiler.standalone_module(kernel.name, source, machine(*PROCESSORS[0]))
        for processor in PROCESSORS:
            made, code = machine(*processor), optimised.clone()
            code.triple, code.data_layout = made.triple, str(made.target_data)
            loops = vector_loops(made.emit_assembly(code))
            if arguments.show:
                print(kernel.name, *processor, *("\n".join(["", *loop, ""]) for loop in loops))
            for fault in faults(kernel, loops):
                failures += 1
                print(f"{kernel.name} on {' '.join(processor)}: {fault}")
    print(f"{len(kernels)} kernels for {len(PROCESSORS)} processors, {failures} faults")
    return bool(failures or not kernels)


if __name__ == "__main__":
    sys.exit(main())

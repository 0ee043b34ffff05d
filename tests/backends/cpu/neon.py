"""Checks the code that LLVM makes of the kernels for ARM processors, from any machine.

Run `python -m tests.backends.cpu.neon [--show] [PART_OF_A_NAME]`. It takes the kernels that
`precompile` would build there, and reads their innermost loops.
"""

import argparse
import importlib
import re
import sys
from collections import defaultdict

import llvmlite.binding as llvm

from tensortool.backends.cpu.compile import compiler, target
from tensortool.batch.precompile.jobs import rehearse

# Users get the first, which runs everywhere. The others show that nothing depends on its tuning.
PROCESSORS = (
    ("aarch64-linux-gnu", "generic"),
    ("arm64-apple-macosx", "generic"),
    ("aarch64-linux-gnu", "neoverse-n1"),
    ("aarch64-linux-gnu", "neoverse-v2"),
    ("arm64-apple-macosx", "apple-m1"),
)


VECTOR = re.compile(r"\b(v\d+\.|q\d)|^\w+\.\d+[bhsd]\b")
VECTOR_SPILL = re.compile(r"\bq\d.*(Spill|Reload)")
# These move tiles, threads or single elements about, and have no vector to fill.
SCALAR = ("team.", "tiles.", "unpool.")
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


def innermost_loops(assembly):
    """Return the instructions of each loop that holds no other, by LLVM's own comments."""
    loops, inner = defaultdict(list), set()
    for block in re.split(r"^(?=\.?LBB\d+_\d+:|(?://|;) %bb\.\d+:)", assembly, flags=re.M):
        name = re.match(r"\.?L(BB\d+_\d+)", block)
        if name and "Inner Loop Header" in block:
            inner.add(header := name[1])
        elif within := re.search(r"in Loop: Header=(BB\d+_\d+)", block):
            header = within[1]
        else:
            continue
        loops[header] += re.findall(r"^\t([a-z].*)", block, re.M)
    return [loops[header] for header in sorted(inner)]


def faults(kernel, loops):
    instructions = [line for loop in loops for line in loop]
    if spills := sum(bool(VECTOR_SPILL.search(line)) for line in instructions):
        yield f"{spills} vector spills or reloads"
    # With fewer lanes, a kernel is for runs too short to fill a register.
    if kernel.factory.startswith(SCALAR) or kernel.options[-1:] in [(1,), (8,)]:
        return
    if not any(4 * sum(map(bool, map(VECTOR.search, loop))) >= len(loop) for loop in loops):
        yield "no vectorised loop"
    wanted = next((names for start, names in WANTED.items() if kernel.name.startswith(start)), ())
    for name in wanted:
        if not any(re.match(name, line) for line in instructions):
            yield f"no {name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="")
    parser.add_argument("--show", action="store_true", help="print the loops")
    arguments = parser.parse_args()

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target.LEVELS["neon"] = target.ARM
    kernels = [each for each in rehearse("neon", is_common=False) if arguments.name in each.name]
    compiler.skip_jit()
    failures = 0
    for kernel in kernels:
        module, function = kernel.factory.split(".")
        family = importlib.import_module(f"tensortool.backends.cpu.kernels.{module}")
        source = getattr(family, function)(*kernel.options)
        optimised = compiler.standalone_module(kernel.name, source, machine(*PROCESSORS[0]))
        for processor in PROCESSORS:
            made, code = machine(*processor), optimised.clone()
            code.triple, code.data_layout = made.triple, str(made.target_data)
            loops = innermost_loops(made.emit_assembly(code))
            if arguments.show:
                print(kernel.name, *processor, *("\n".join(["", *loop, ""]) for loop in loops))
            for fault in faults(kernel, loops):
                failures += 1
                print(f"{kernel.name} on {' '.join(processor)}: {fault}")
    print(f"{len(kernels)} kernels for {len(PROCESSORS)} processors, {failures} faults")
    return bool(failures or not kernels)


if __name__ == "__main__":
    sys.exit(main())

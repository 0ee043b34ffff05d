"""Reading a kernel's PTX, and writing it as a C function that runs one thread."""

import re

from tests.standin.instructions import INSTRUCTIONS, Instruction

ENTRY = re.compile(r"\.entry\s+\S+?\((?P<parameters>.*?)\)[^{]*\{(?P<body>.*)\}", re.DOTALL)
PARAMETER = re.compile(r"\.param \.[a-z](\d+) (\w+)")
STATEMENT = re.compile(r"(?:@(?P<guard>\S+)\s+)?(?P<opcode>\S+)(?P<operands>.*)", re.DOTALL)
OPERAND = re.compile(r"\{.*?\}|\[.*?\]|[^,\s]+")
LABEL = re.compile(r"\$(\w+):")
# Comments, declarations and hints to the assembler.
IGNORED = re.compile(r"//.*|\.(?:reg|pragma)\b[^;]*;")
REGISTER = re.compile(r"\bregisters\.(\w+)")

KERNEL = """#include "thread.h"
typedef struct {{ u64 {registers}; }} Registers;
#define registers (*(Registers *)thread->state)

static Outcome run(Thread *thread) {{
if (thread->resume) goto *thread->resume;
{statements}
return FINISHED;
}}

const Kernel kernel = {{run, sizeof(Registers), {{{sizes}}}}};
"""


def translate(ptx):
    entry = ENTRY.search(IGNORED.sub("", ptx))
    parameters = PARAMETER.findall(entry["parameters"])
    body = entry["body"]
    for number, (_, name) in enumerate(parameters):
        body = re.sub(rf"\b{name}\b", str(number), body)
    # Braces around statements only limit the scope of registers.
    lines = (line.lstrip("{} \t\n").rstrip() for line in LABEL.sub(r"\g<0>;", body).split(";"))
    statements = "\n".join(map(_statement, filter(None, lines)))
    return KERNEL.format(
        registers=", ".join(sorted(set(REGISTER.findall(statements)))),
        statements=statements,
        sizes=", ".join(str(int(bits) // 8) for bits, _ in parameters),
    )


def _statement(line):
    if label := LABEL.fullmatch(line):
        return f"{label[1]}:;"
    parts = STATEMENT.fullmatch(line)
    name, *modifiers = parts["opcode"].split(".")
    instruction = Instruction(name, modifiers, OPERAND.findall(parts["operands"]))
    translation, known = INSTRUCTIONS.get(name, (None, None))
    # A modifier that was passed over would change the result in silence.
    if translation is None or not known.issuperset(modifiers):
        raise NotImplementedError(f"the stand-in does not know `{line}`")
    return instruction.guarded(parts["guard"], translation(instruction))

"""What each PTX instruction does, in C. A register holds its bits in the low end of a u64."""

import re
from typing import NamedTuple

INTEGERS = " ".join(f"{kind}{bits}" for kind in "bsu" for bits in (8, 16, 32, 64))
TYPES = f"{INTEGERS} f16 f32 f64 pred"
SPECIAL_REGISTERS = {
    "%tid.x": "thread->index",
    "%laneid": "(thread->index % WARP)",
    "%ntid.x": "thread->launch->threads",
    "%ctaid.x": "thread->block",
    "%nctaid.x": "thread->launch->blocks",
}
OPERATORS = {"add": "+", "sub": "-", "and": "&", "or": "|", "xor": "^"}
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNSIGNED_RELATIONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}

# For each opcode, its translation and the modifiers that this understands.
INSTRUCTIONS = {}


class Instruction(NamedTuple):
    name: str
    modifiers: list[str]
    operands: list[str]

    @property
    def type(self):
        return [each for each in self.modifiers if each in TYPES.split()][-1]

    @property
    def is_float(self):
        return self.type.startswith("f")

    @property
    def bits(self):
        return int(self.type[1:])

    def value(self, number, type=None):
        return read(self.operands[number], type or self.type)

    def values(self):
        return [self.value(number) for number in range(1, len(self.operands))]

    def gives(self, expression, type=None):
        return write(self.operands[0], type or self.type, expression)

    def guarded(self, guard, code):
        return code if guard is None else f"if ({read(guard, 'pred')}) {{ {code} }}"


def bits_of(operand):
    if operand in SPECIAL_REGISTERS:
        return SPECIAL_REGISTERS[operand]
    if operand.startswith("!"):
        return f"~{bits_of(operand[1:])}"
    if re.fullmatch(r"0[fd][0-9A-F]+", operand, re.IGNORECASE):
        return f"0x{operand[2:]}ull"
    if re.fullmatch(r"-?\d\w*", operand):
        return f"({operand.removesuffix('U')}ull)"
    if re.fullmatch(r"%[a-z]+\d+|%?[a-z_][a-z_0-9]*", operand):
        return f"registers.{operand.replace('%', '')}_"
    raise NotImplementedError(f"the stand-in does not know the operand `{operand}`")


def read(operand, type):
    return f"AS({type}, {bits_of(operand)})" if type != "pred" else f"({bits_of(operand)} & 1)"


def write(operand, type, expression):
    """Integers are extended by their sign, as a load into a wider register requires."""
    stored = f"BITS({type}, {expression})" if type.startswith("f") else f"({type})({expression})"
    return f"{bits_of(operand)} = {stored};"


def elements(operand):
    return re.findall(r"[^{},\s]+", operand)


def address(operand):
    base, _, offset = operand.strip("[] ").partition("+")
    return f"{bits_of(base.strip())} + ({offset or 0})"


def instruction(names, modifiers=""):
    def register(translation):
        for name in names.split():
            INSTRUCTIONS[name] = translation, {*TYPES.split(), *modifiers.split()}
        return translation

    return register


@instruction("ret exit")
def finish(it):
    return "return FINISHED;"


@instruction("bra", "uni")
def branch(it):
    return f"goto {it.operands[0].removeprefix('$')};"


@instruction("ld st", "global param nc cs cg ca wb volatile v2 v4")
def access(it):
    data, place = it.operands if it.name == "ld" else reversed(it.operands)
    # Floats move as bits, which keeps a NaN's.
    type, parts = it.type.replace("f", "u"), elements(data)
    if "param" in it.modifiers:
        return it.gives(f"AS({type}, thread->launch->arguments[{place.strip('[]')}])", type)
    moves = [
        write(part, type, f"at[{number}]")
        if it.name == "ld"
        else f"at[{number}] = {read(part, type)};"
        for number, part in enumerate(parts)
    ]
    return f"{{ REACH({type}, {len(parts)}, {address(place)}); {' '.join(moves)} }}"


@instruction("atom red", "global max")
def atomic_maximum(it):
    *result, place, _ = it.operands
    update = f"{it.type} old = *at; *at = MAX(old, {it.value(-1)});"
    return f"{{ REACH({it.type}, 1, {address(place)}); {update} {it.gives('old') * len(result)} }}"


@instruction("mov cvta", "to global")
def move(it):
    targets, sources = map(elements, it.operands)
    if len(targets) == len(sources) == 1:
        return f"{bits_of(targets[0])} = {bits_of(sources[0])};"
    width = it.bits // max(len(targets), len(sources))
    if len(targets) == 1:
        parts = (f"(u64){read(each, f'u{width}')} << {n * width}" for n, each in enumerate(sources))
        return it.gives(" | ".join(parts))
    parts = (write(each, f"u{width}", f"whole >> {n * width}") for n, each in enumerate(targets))
    return f"{{ u64 whole = {bits_of(sources[0])}; {' '.join(parts)} }}"


@instruction("selp")
def select(it):
    target, chosen, other, _ = map(bits_of, it.operands)
    return f"{target} = {it.value(3, 'pred')} ? {chosen} : {other};"


@instruction(" ".join(OPERATORS), "rn")
def binary(it):
    return it.gives(f" {OPERATORS[it.name]} ".join(it.values()))


@instruction("neg not")
def unary(it):
    return it.gives({"neg": "-", "not": "~"}[it.name] + it.value(1))


@instruction("abs")
def absolute(it):
    return it.gives(f"{'fabs' if it.is_float else 'llabs'}({it.value(1)})")


@instruction("mul mad", "lo hi wide rn")
def multiply(it):
    a, b = it.value(1), it.value(2)
    if it.is_float:
        return it.gives(f"{a} * {b}") if it.name == "mul" else fused_multiply_add(it)
    wide = f"{it.type[0]}{2 * it.bits}"
    type = wide if "wide" in it.modifiers else it.type
    product = f"(({wide}){a} * {b} >> {it.bits if 'hi' in it.modifiers else 0})"
    return it.gives(product if it.name == "mul" else f"{product} + {it.value(3, type)}", type)


@instruction("fma", "rn")
def fused_multiply_add(it):
    return it.gives(f"{'fmaf' if it.type == 'f32' else 'fma'}({', '.join(it.values())})")


@instruction("div rem", "rn")
def divide(it):
    a, b = it.values()
    quotient = f"{a} {'/' if it.name == 'div' else '%'} {b}"
    # A GPU does not trap on an integer zero.
    return it.gives(quotient if it.is_float else f"{b} ? {quotient} : -1")


@instruction("min max")
def extreme(it):
    function = f"f{it.name}" if it.is_float else it.name.upper()
    return it.gives(f"{function}({', '.join(it.values())})")


@instruction("shl shr")
def shift(it):
    wide, distance = "s128" if it.type[0] == "s" else "u128", it.value(2, "u32")
    arrow = "<<" if it.name == "shl" else ">>"
    return it.gives(f"({wide}){it.value(1)} {arrow} MIN({distance}, {it.bits})")


@instruction("shf", "l r wrap clamp")
def funnel_shift(it):
    low, high, distance = it.values()
    distance = f"({distance} % 32)" if "wrap" in it.modifiers else f"MIN({distance}, 32)"
    joined = f"((u64){high} << 32 | {low})"
    return it.gives(f"{joined} >> " + (f"(32 - {distance})" if "l" in it.modifiers else distance))


@instruction("bfe")
def extract_field(it):
    start, length = it.value(2, "u8"), it.value(3, "u8")
    return it.gives(f"extract_field({it.value(1)}, {start}, {length}, {int(it.type[0] == 's')})")


@instruction("bfi")
def insert_field(it):
    start, length = it.value(3, "u8"), it.value(4, "u8")
    return it.gives(f"insert_field({it.value(1)}, {it.value(2)}, {start}, {length})")


@instruction("prmt")
def permute(it):
    return it.gives(f"permute({', '.join(it.values())})")


@instruction("setp", "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu nan num")
def compare(it):
    (a, b), relation = it.values(), UNSIGNED_RELATIONS.get(it.modifiers[0], it.modifiers[0])
    unordered = f"({a} != {a} || {b} != {b})" if it.is_float else "0"
    if relation in ("nan", "num"):
        return it.gives(f"{unordered} == {int(relation == 'nan')}", "pred")
    holds = f"{a} {RELATIONS[relation.removesuffix('u')]} {b}"
    return it.gives(f"{unordered} ? {int(relation.endswith('u'))} : {holds}", "pred")


@instruction("cvt", f"rn sat {' '.join(ROUNDINGS)}")
def convert(it):
    type, value = it.modifiers[-2], it.value(1)
    if it.modifiers[0] in ROUNDINGS:
        value = f"{ROUNDINGS[it.modifiers[0]]}({value})"
    if type.startswith("f"):
        return it.gives(f"fmin(fmax({value}, 0), 1)" if "sat" in it.modifiers else value, type)
    if it.is_float or "sat" in it.modifiers:
        value = f"saturate({value}, {type[1:]}, {int(type[0] == 's')})"
    return it.gives(value, type)


@instruction("shfl", "sync bfly")
def butterfly_shuffle(it):
    target, _, in_range = it.operands[0].partition("|")
    value, partner, limits, members = it.values()
    code = f"SHUFFLE({value}, {partner}, {limits}, {members}); "
    code += write(target, "u32", "thread->shuffle.received")
    return code + (write(in_range, "pred", "thread->shuffle.in_range") if in_range else "")

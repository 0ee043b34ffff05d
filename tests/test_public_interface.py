"""Every public name, signature, type and flag is a promise. Add to the record; never take from it.

After adding one: `python -m tests.test_public_interface > tests/public_interface.txt`.
"""

import ast
import inspect
import textwrap
import typing
from pathlib import Path

import click
import pytest

import tensortool as tt
from tensortool.cli.main import COMMANDS, program
from tensortool.formats.registry import BY_SUFFIX
from tensortool.plan.conventions import CONVENTION_NAMES, convention_named


class Text(str):
    __repr__ = str.__str__


def written_types(function):
    """Read annotations from the source, since their `repr` varies with Python and NumPy."""
    owners = function.__mro__[::-1] if inspect.isclass(function) else [function]
    types = {}
    for owner in (each for each in owners if each.__module__.startswith("tensortool")):
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
        members = definition.body if inspect.isclass(owner) else [definition]
        for member in members:
            if isinstance(member, ast.AnnAssign):
                types[member.target.id] = member.annotation
            elif member is definition or getattr(member, "name", None) in ("__init__", "__new__"):
                arguments = (node for node in ast.walk(member.args) if isinstance(node, ast.arg))
                types |= {argument.arg: argument.annotation for argument in arguments}
        types["return"] = getattr(definition, "returns", None)
    return {name: Text(ast.unparse(node)) for name, node in types.items() if node}


def signature(function):
    types, empty = written_types(function), inspect.Signature.empty
    parameters = inspect.signature(function).parameters.values()
    typed = [each.replace(annotation=types.get(each.name, empty)) for each in parameters]
    return str(inspect.Signature(typed, return_annotation=types.get("return", empty)))


def signatures(path, function):
    return [path + signature(each) for each in typing.get_overloads(function) or [function]]


def python_names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from python_names(value)
            continue
        yield from signatures(path, value)
        for method in ("forward", "forward_with_indices"):
            if hasattr(value, method):
                yield from signatures(f"{path}.{method}", getattr(value, method))


def flags():
    for name in COMMANDS:
        for parameter in program.get_command(None, name).params:
            if isinstance(parameter, click.Argument):
                yield f"{name} {parameter.human_readable_name}"
                continue
            choices = "|".join(getattr(parameter.type, "choices", ())) or "VALUE"
            for spelling in parameter.opts:
                yield f"{name} {spelling}" + ("" if parameter.is_flag else f" {choices}")


def interface():
    conventions, suffixes = " ".join(CONVENTION_NAMES), " ".join(BY_SUFFIX)
    return [*python_names(tt), *flags(), f"conventions {conventions}", f"suffixes {suffixes}"]


def test_the_interface_is_the_recorded_one():
    assert interface() == Path(__file__).with_name("public_interface.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("full", "short"),
    [
        ("torch-2.13", "torch"),
        ("pillow-13", "pillow"),
        ("pillow-11.3", "pillow-11"),
        ("opencv-5.1", "opencv"),
    ],
)
def test_a_convention_answers_to_its_version(full, short):
    assert convention_named(full) is convention_named(short)


if __name__ == "__main__":
    print(*interface(), sep="\n")

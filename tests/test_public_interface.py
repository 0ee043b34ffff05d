"""Every public name, signature and flag is a promise. Add to the record; never take from it.

After adding one: `python -m tests.test_public_interface > tests/public_interface.txt`.
"""

import inspect
from pathlib import Path

import click
import pytest

import tensortool as tt
from tensortool.cli.main import COMMANDS, program
from tensortool.formats.registry import BY_SUFFIX
from tensortool.plan.conventions import CONVENTION_NAMES, convention_named


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def python_names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from python_names(value)
            continue
        yield path + signature(value)
        for method in ("forward", "forward_with_indices"):
            if hasattr(value, method):
                yield f"{path}.{method}{signature(getattr(value, method))}"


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

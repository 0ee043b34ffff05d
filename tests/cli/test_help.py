"""Help, its examples, the reference that is made from it, and shell completion."""

import shlex
import subprocess
import sys

import click
import numpy as np
import pytest

from tensortool.backends.devices import DEVICES
from tensortool.cli import upsample
from tensortool.cli.main import COMMANDS, program
from tensortool.ops.interpolate import MODES
from tests.cli import reference
from tests.cli.processes import environment, started


@pytest.mark.parametrize("name", [None, *COMMANDS])
def test_help_has_groups_and_ends_with_examples_that_parse(cli, name):
    status, text, _ = cli(name or "", "--help")
    headings = [line for line in text.decode().splitlines() if line[:1].isalpha()]
    assert (status, headings[-1]) == (0, "Examples:")
    command = program.get_command(None, name) or program
    groups = command.option_groups(click.Context(command))
    assert max(map(len, groups.values())) <= 10
    assert command.examples
    for _, example in command.examples:
        for first, *words in map(shlex.split, example.split("|")):
            if first == "tensortool" and "--help" not in words:
                program.get_command(None, words[0]).make_context(words[0], words[1:])


def test_choices_that_are_listed_without_numpy_are_the_real_ones():
    (device,) = (each for each in upsample.upsample.params if each.name == "device")
    assert (upsample.MODES, tuple(device.type.choices)) == (tuple(MODES), DEVICES)


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run: python -m tests.cli.reference"


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", "numpy numba rich"),
        ("upsample x.npy --size 4 -o y.npy", "numba rich PIL tifffile imagecodecs dask torch"),
    ],
)
def test_only_what_is_needed_is_imported(cli, line, unwanted):
    np.save("x.npy", np.zeros((2, 2), np.float32))
    assert cli(line).status == 0
    command = [sys.executable, "-X", "importtime", "-m", "tensortool", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & set(unwanted.split())


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ups", "plain,upsample"),
        ("upsample --short", "plain,--short-side"),
        ("upsample --mode bic", "plain,bicubic"),
        ("unflatten --format we", "plain,webp"),
        ("upsample --size 4 pho", "file,pho"),
    ],
)
def test_completion(typed, offered):
    env = environment(
        _TENSORTOOL_COMPLETE="bash_complete",
        COMP_WORDS=f"tensortool {typed}",
        COMP_CWORD=str(len(typed.split())),
    )
    with started("", env) as process:
        assert process.stdout.read().decode().split() == [offered]

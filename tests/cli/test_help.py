"""Help, its examples, the reference that is made from it, and shell completion."""

import itertools
import re
import shlex
from typing import get_args

import click
import pytest

from tensortool.backends.devices import DEVICES
from tensortool.cli.commands import upsample
from tensortool.cli.main import COMMANDS, program
from tensortool.ops.modes import MODES, Mode
from tests.cli import reference
from tests.cli.processes import environment, started


def split_at_pipes(line):
    runs = itertools.groupby(shlex.split(line), lambda word: word == "|")
    return [list(words) for is_pipe, words in runs if not is_pipe]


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
        for first, *words in split_at_pipes(example):
            if first == "tensortool" and "--help" not in words:
                program.get_command(None, words[0]).make_context(words[0], words[1:])


@pytest.mark.parametrize("name", COMMANDS)
def test_help_names_every_option_and_fits_80_columns(cli, name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    command, text = program.get_command(None, name), cli(name, "--help").stdout.decode()
    options = [each for each in command.params if isinstance(each, click.Option)]
    flags = {flag for each in options if not each.hidden for flag in each.opts}
    assert set(command.everyday) <= flags
    assert {flag for flag in flags if flag.startswith("--")} <= set(re.findall(r"--[\w-]+", text))
    assert max(map(len, text.splitlines())) <= 80


def test_help_describes_the_everyday_options_first_and_help_all_the_rest(cli):
    brief, full = (cli("upsample", flag).stdout.decode() for flag in ("--help", "--help-all"))
    assert brief.index("--size") < brief.index("--output ") < brief.index("--max-pixels")
    assert ("Keep finished outputs" in brief, "Keep finished outputs" in full) == (False, True)


def test_help_groups_the_commands_by_purpose(cli):
    text = cli("--help").stdout.decode()
    assert re.search(r"Resize:\n  resize .*Inspect:\n  info ", text, re.DOTALL)


def test_choices_that_are_listed_without_numpy_are_the_real_ones():
    (device,) = (each for each in upsample.upsample.params if each.name == "device")
    assert (get_args(Mode), tuple(device.type.choices)) == (tuple(MODES), DEVICES)


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run: python -m tests.cli.reference"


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

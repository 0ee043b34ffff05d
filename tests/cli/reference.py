"""Write docs/commands.md from the commands themselves: `python -m tests.cli.reference`."""

import inspect
import itertools
import re
from pathlib import Path

import click

from tensortool.cli.main import COMMANDS, program

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
MARK = "<!-- The rest is generated: python -m tests.cli.reference -->\n"


def page():
    """Return the page with its own introduction, and the reference as it should be."""
    commands = {name: program.get_command(None, name) for name in COMMANDS}
    groups = {
        name: command.option_groups(click.Context(command, help_option_names=[]))
        for name, command in commands.items()
    }
    shared = _shared(groups)
    parts = [PAGE.read_text().partition(MARK)[0] + MARK]
    for name, command in commands.items():
        parts += _command(name, command, groups[name], shared)
    parts.append("## Shared options\n")
    for heading, rows in shared.items():
        parts += [f"### {heading}\n", _list(rows.items())]
    return "\n".join(parts)


def _shared(groups):
    """Return, by heading and spelling, the sentences with which commands begin an option's help."""
    rows = [row for command in groups.values() for rows in command.values() for row in rows]
    shared = {}
    for heading, records in groups["upsample"].items():
        for spelling, text in records:
            first = _sentences(text)[0]
            alike = [_sentences(t) for s, t in rows if (s, _sentences(t)[0]) == (spelling, first)]
            if len(alike) > 1 and spelling != "--help-all":
                agreed = itertools.takewhile(lambda s: len(set(s)) == 1, zip(*alike, strict=False))
                shared.setdefault(heading, {})[spelling] = " ".join(each[0] for each in agreed)
    return shared


def _sentences(text):
    return re.split(r"(?<=\.) +", text)


def _command(name, command, groups, shared):
    usage = " ".join(command.collect_usage_pieces(click.Context(command)))
    yield f"## {name}\n\n`tensortool {name} {usage}`\n"
    yield _prose(inspect.cleandoc(command.help).replace("\b\n", "")) + "\n"
    own, links = [], []
    for heading, rows in groups.items():
        link = f"(#{heading.lower().replace(' ', '-')})"
        known, common = shared.get(heading, {}), []
        for spelling, text in rows:
            if spelling in known and text.startswith(known[spelling]):
                common.append(spelling)
                text = text.removeprefix(known[spelling])
            if text and spelling != "--help-all":
                own.append((spelling, text))
        if common and len(common) == len(known):
            links.append(f"[{heading}]{link}")
        elif common:
            flags = (re.search(r"--[\w-]+|^[A-Z]+", spelling)[0] for spelling in common)
            links.append(f"[{', '.join(f'`{flag}`' for flag in flags)}]{link}")
    if own:
        yield _list(own)
    if len(links) == len(shared) and "`" not in "".join(links):
        yield "It takes all the [shared options](#shared-options).\n"
    elif links:
        yield f"Shared options: {', '.join(links)}.\n"


def _list(rows):
    return "".join(f"- `{spelling}`: {_prose(' '.join(text.split()))}\n" for spelling, text in rows)


def _prose(text):
    return re.sub(r"--[a-z-]+|\btorch\.[\w.]*\w|(?<= )-(?= )", r"`\g<0>`", text)


if __name__ == "__main__":
    PAGE.write_text(page())

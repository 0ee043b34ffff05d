"""Write docs/commands.md from the commands themselves: `python -m tests.cli.reference`."""

import inspect
import re
from pathlib import Path

import click

from tensortool.cli.main import BRIEF_GROUPS, COMMANDS, program

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
MARK = "<!-- The rest is generated: python -m tests.cli.reference -->\n"
SHARED = ("Files", "Axes", *BRIEF_GROUPS)


def page():
    """Return the page with its own introduction, and the reference as it should be."""
    commands = {name: program.get_command(None, name) for name in COMMANDS}
    groups = {
        name: command.option_groups(click.Context(command, help_option_names=[]))
        for name, command in commands.items()
    }
    shared = {heading: groups["upsample"][heading] for heading in SHARED}
    parts = [PAGE.read_text().partition(MARK)[0] + MARK]
    for name, command in commands.items():
        parts += _command(name, command, groups[name], shared)
    parts.append("## Shared options\n")
    for heading, rows in shared.items():
        parts += [f"### {heading}\n", _table(rows)]
    return "\n".join(parts)


def _command(name, command, groups, shared):
    usage = " ".join(command.collect_usage_pieces(click.Context(command)))
    yield f"## {name}\n\n`tensortool {name} {usage}`\n"
    yield _prose(inspect.cleandoc(command.help).replace("\b\n", "")) + "\n"
    own, links = [], []
    for heading, rows in groups.items():
        link = f"(#{heading.lower().replace(' ', '-')})"
        common = [row for row in rows if row in shared.get(heading, ())]
        own += [row for row in rows if row not in common]
        if common == shared.get(heading):
            links.append(f"[{heading}]{link}")
        else:
            flags = (
                flag for spelling, _ in common for flag in re.findall(r"--[\w-]+", spelling)[:1]
            )
            links += [f"[`{flag}`]{link}" for flag in flags if flag != "--help-all"]
    if own:
        yield _table(own)
    if links:
        yield f"Shared options: {', '.join(links)}.\n"
    yield "```sh\n" + "\n".join(command.example_lines()) + "\n```\n"


def _table(rows):
    cells = ((f"`{spelling}`", _prose(" ".join(text.split()))) for spelling, text in rows)
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in cells)
    return "| Option | Holds |\n|---|---|\n" + "".join(f"| {line} |\n" for line in lines)


def _prose(text):
    return re.sub(r"--[a-z-]+|\btorch\.[\w.]*\w|(?<= )-(?= )", r"`\g<0>`", text)


if __name__ == "__main__":
    PAGE.write_text(page())

"""The `tensortool` command, and what its subcommands share: their help, and how they end.

Each subcommand is loaded only when it is asked for.
"""

import contextlib
import importlib
import itertools
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import click

import tensortool
from tensortool.cli.messages import Reporter
from tensortool.errors import OptionError, as_failure

F = TypeVar("F", bound=Callable[..., Any])
# What it does, and the command line.
Example = tuple[str, str]

FAILED = 1
WRONG_USAGE = 2
CLOSED_PIPE = 141
# Unless a command lists its everyday options, `--help` describes all but those of these groups.
BRIEF_GROUPS = ("Reading", "Writing", "Drawing", "Many files", "Running")

# For example, max-unpool is the function max_unpool in commands/max_unpool.py.
PURPOSES = {
    "Resize": ("resize", "upsample", "prepare", "pyramid"),
    "Reshape and pool": ("unflatten", "flatten", "adaptive-maxpool", "max-unpool"),
    "Inspect": ("info", "compare", "identify"),
    "Set up": ("doctor", "precompile"),
}
COMMANDS = tuple(itertools.chain.from_iterable(PURPOSES.values()))


class Option(click.Option):
    """An option that `--help` lists under a heading."""

    def __init__(self, *args: Any, group: str = "Options", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group = group

    def get_help_extra(self, ctx: click.Context) -> "click.types.OptionHelpExtra":
        # Click spells a range as [1<=x<=100]; the help says it in words where it matters.
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)
        return extra


class Argument(click.Argument):
    """An argument that `--help` describes under a heading, as it does an option."""

    def __init__(self, *args: Any, group: str, help: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group = group
        self._description = help

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        return self.make_metavar(ctx).strip("[]."), self._description


def option(*names: str, **settings: Any) -> Callable[[F], F]:
    """Like `click.option`, with `group=` for the heading."""
    return click.option(*names, cls=Option, **settings)


def stack(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Make one decorator of several, which `--help` then lists in this order."""

    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


class Command(click.Command):
    """A command whose help has groups and examples, and whose errors become an exit status.

    That is 2 for wrong usage, and `failure_status` for any other error.
    """

    def __init__(
        self,
        *args: Any,
        examples: Sequence[Example],
        everyday: Sequence[str] = (),
        failure_status: int = FAILED,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples
        self.everyday = everyday
        self.failure_status = failure_status
        if any(getattr(parameter, "group", None) in BRIEF_GROUPS for parameter in self.params):
            click.help_option("--help-all", help="Describe every option.", callback=_help_all)(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with self._exit_on_error(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with self._exit_on_error(ctx):
            try:
                return super().invoke(ctx)
            finally:
                # Only the subcommand flushes, or a closed output would be reported twice.
                if ctx.parent and sys.stdout:
                    sys.stdout.flush()

    def option_groups(self, ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
        """Return each heading's options, as their spelling and their help."""
        groups: dict[str, list[tuple[str, str]]] = {}
        heading = "Options"
        for parameter in self.get_params(ctx):
            if (record := parameter.get_help_record(ctx)) and record[1]:
                # Click's own options, such as --help, join the group before them.
                heading = getattr(parameter, "group", heading)
                groups.setdefault(heading, []).append(record)
        return groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups = self.option_groups(ctx)
        if ctx.meta.get("help_all"):
            for heading, records in groups.items():
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=22)
            return
        described, named = [], []
        for heading, records in groups.items():
            others = [record for record in records if not self._is_everyday(heading, record[0])]
            described += [record for record in records if record not in others]
            if others:
                named.append(_flags_only(heading, others, formatter.width))
        with formatter.section("Everyday options" if named else "Options"):
            formatter.write_dl(described, col_max=22)
        if named:
            with formatter.section("More options, which --help-all describes"):
                formatter.write("".join(named))

    def _is_everyday(self, heading: str, spelling: str) -> bool:
        if not self.everyday:
            return heading not in BRIEF_GROUPS
        return spelling == "INPUT" or not set(self.everyday).isdisjoint(_flags(spelling))

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # Written as they are, because a wrapped command cannot be pasted.
        with formatter.section("Examples"):
            for purpose, example in self.examples:
                formatter.write(textwrap.indent(f"# {purpose}\n{example}\n", "  "))

    @contextlib.contextmanager
    def _exit_on_error(self, ctx: click.Context) -> Iterator[None]:
        try:
            yield
        except (click.exceptions.Exit, click.exceptions.NoArgsIsHelpError):
            raise
        except BrokenPipeError:
            ctx.exit(CLOSED_PIPE)
        except click.UsageError as error:
            hint = f"see '{ctx.command_path} --help'"
            Reporter().error(OptionError(error.format_message(), hint))
            ctx.exit(WRONG_USAGE)
        except Exception as error:
            failure = as_failure(error)
            Reporter().error(failure)
            ctx.exit(WRONG_USAGE if isinstance(failure, OptionError) else self.failure_status)


def _help_all(ctx: click.Context, _param: click.Parameter, is_given: bool) -> None:
    if is_given and not ctx.resilient_parsing:
        ctx.meta["help_all"] = True
        click.echo(ctx.get_help())
        ctx.exit()


def _flags(spelling: str) -> list[str]:
    return re.findall(r"--[\w-]+", spelling)


def _flags_only(heading: str, records: list[tuple[str, str]], width: int) -> str:
    flags = " ".join(flag for spelling, _ in records for flag in _flags(spelling))
    label = f"  {heading:14}"
    lines = textwrap.wrap(flags, width - len(label), break_on_hyphens=False)
    return label + f"\n{' ' * len(label)}".join(lines) + "\n"


def command(name: str, **settings: Any) -> Callable[[Callable[..., Any]], Command]:
    """Like `click.command`, with the settings of `Command`."""
    return click.command(name, cls=Command, **settings)


def check_piped_input() -> None:
    """With no file named, refuse to wait for an array to be typed."""
    if sys.stdin is not None and sys.stdin.isatty():
        raise OptionError("there is no input", hint="name a file, or pipe one in")


class Program(Command, click.Group):
    """The group of all commands."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        return cast(
            Command, getattr(importlib.import_module(f"tensortool.cli.commands.{name}"), name)
        )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {args[0]!r}; the commands are {', '.join(COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for purpose, names in PURPOSES.items():
            commands = [cast(Command, self.get_command(ctx, name)) for name in names]
            with formatter.section(purpose):
                formatter.write_dl(
                    [(f"{each.name:{width}}", each.get_short_help_str(80)) for each in commands]
                )
        super().format_options(ctx, formatter)


@click.group(
    "tensortool",
    cls=Program,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    examples=[
        ("Shrink a picture", "tensortool resize photo.jpg --fit 200,200 -o small.jpg"),
        (
            "Turn 196 attention weights into a heat map",
            "tensortool unflatten weights.npy --dim 0 --sizes 14,14 |\n"
            "  tensortool resize --size 224 --colormap viridis -o heat.png",
        ),
        ("See a command's options", "tensortool resize --help"),
    ],
)
@click.version_option(tensortool.__version__, message="%(prog)s %(version)s")
def program() -> None:
    """Resize, reshape and pool arrays and images.

    Take resize for the right result from just a size. Take upsample for exactly the values
    of PyTorch or another library. Both shrink and enlarge.
    """

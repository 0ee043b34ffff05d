"""What every command has: options in groups, examples, and one way to end on an error."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import click

from tensortool.cli.display.messages import Reporter
from tensortool.errors import OptionError
from tensortool.formats.failures import as_failure

F = TypeVar("F", bound=Callable[..., Any])
# What it does, and the command line.
Example = tuple[str, str]

FAILED = 1
WRONG_USAGE = 2
CLOSED_PIPE = 141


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
    """Ends with status 2 on wrong usage, and with `failure_status` on any other error."""

    def __init__(
        self, *args: Any, examples: Sequence[Example], failure_status: int = FAILED, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples
        self.failure_status = failure_status

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with self._exit_on_error(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with self._exit_on_error(ctx):
            try:
                return super().invoke(ctx)
            finally:
                # Once, for the subcommand, so that a failure is reported once.
                if ctx.parent and sys.stdout:
                    sys.stdout.flush()

    def option_groups(self, ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
        """Return each heading's options, as their spelling and their help."""
        groups: dict[str, list[tuple[str, str]]] = {}
        heading = "Options"
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                # Click's own options, such as --help, join the group before them.
                heading = getattr(parameter, "group", heading)
                groups.setdefault(heading, []).append(record)
        return groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, records in self.option_groups(ctx).items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=26)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # Written as they are, because a wrapped command cannot be pasted.
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in self.example_lines()))

    def example_lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(
            (f"# {purpose}", *line.splitlines()) for purpose, line in self.examples
        )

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


def command(
    name: str, *, examples: Sequence[Example], failure_status: int = FAILED
) -> Callable[[Callable[..., Any]], Command]:
    return click.command(name, cls=Command, examples=examples, failure_status=failure_status)


def check_piped_input() -> None:
    """With no file named, refuse to wait for an array to be typed."""
    if sys.stdin is not None and sys.stdin.isatty():
        raise OptionError("there is no input", hint="name a file, or pipe one in")

"""The `tensortool` command, which loads each subcommand only when it is asked for."""

import importlib
from typing import cast

import click

import tensortool
from tensortool.cli.command import Command

# For example, max-unpool is the function max_unpool in commands/max_unpool.py.
COMMANDS = (
    "upsample",
    "prepare",
    "unflatten",
    "flatten",
    "adaptive-maxpool",
    "max-unpool",
    "info",
    "compare",
    "identify",
    "doctor",
    "precompile",
)
ALIASES = {"resize": "upsample"}


class Program(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> Command | None:
        cmd_name = ALIASES.get(cmd_name, cmd_name)
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        return cast(
            Command, getattr(importlib.import_module(f"tensortool.cli.commands.{name}"), name)
        )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in (*COMMANDS, *ALIASES) and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {args[0]!r}; the commands are {', '.join(COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        super().format_options(ctx, formatter)


@click.group(
    "tensortool",
    cls=Program,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    examples=[
        (
            "Enlarge a picture",
            "tensortool upsample photo.jpg --scale-factor 2 --mode bicubic -o large.png",
        ),
        (
            "Turn 196 attention weights into a heat map",
            "tensortool unflatten weights.npy --dim 0 --sizes 14,14 |\n"
            "  tensortool upsample --size 224 --mode bicubic --colormap viridis -o heat.png",
        ),
        ("See a command's options", "tensortool upsample --help"),
    ],
)
@click.version_option(tensortool.__version__, message="%(prog)s %(version)s")
def program() -> None:
    """Resize, reshape and pool arrays and images, with PyTorch's results."""

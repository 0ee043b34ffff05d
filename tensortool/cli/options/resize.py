"""The options of a resize, which `upsample` and `prepare` share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from tensortool.cli.command import F, option, stack
from tensortool.cli.options import parameters, shared
from tensortool.ops.modes import MODES
from tensortool.plan.conventions import CONVENTION_NAMES, convention_named

size_option = functools.partial(option, group="Size")
filter_option = functools.partial(option, group="Filter")
_side = functools.partial(size_option, type=click.IntRange(1), metavar="N")


def size(*spellings: str) -> Callable[[F], F]:
    """The ways to give a size, with these spellings for the plain one."""
    return stack(
        size_option(
            *spellings,
            type=parameters.sizes,
            metavar="H,W",
            help="The new lengths, height first. One number is for every axis; none keeps an axis.",
        ),
        size_option(
            "--scale-factor",
            type=parameters.factors,
            metavar="F[,F]",
            help="Multiply the lengths, and round down.",
        ),
        _side("--short-side", help="The shortest length; the others keep their proportion."),
        _side("--long-side", help="The longest length or, with --short-side, its limit."),
        size_option(
            "--size-from",
            type=shared.PATH,
            metavar="FILE",
            help="Take the lengths of this file.",
        ),
    )


def mode(default: str) -> Callable[[F], F]:
    return filter_option(
        "--mode",
        type=click.Choice(MODES, case_sensitive=False),
        metavar="MODE",
        help=f"One of {', '.join(MODES)}. By default {default}.",
    )


arithmetic = stack(
    filter_option("--align-corners", is_flag=True, help="Line up the corner samples' centres."),
    filter_option(
        "--recompute-scale-factor",
        is_flag=True,
        help="Space the samples by the rounded size, not by the scale factor.",
    ),
    filter_option(
        "--convention",
        default="torch",
        metavar="NAME",
        shell_complete=parameters.completing(CONVENTION_NAMES),
        help=f"Whose arithmetic to reproduce: {', '.join(CONVENTION_NAMES)}. By default torch.",
    ),
    filter_option(
        "--attribute",
        multiple=True,
        metavar="NAME=VALUE",
        help="An attribute of ONNX's Resize. May be repeated.",
    ),
    filter_option(
        "--draft", is_flag=True, help="Let the JPEG decoder shrink first: faster, and not exact."
    ),
)


def keywords(options: shared.Options) -> dict[str, Any]:
    """Return what the options of both commands say, as keywords for `Resize.of`."""
    as_given = ("scale_factor", "short_side", "long_side", "mode", "antialias", "labels")
    return {name: options[name] for name in as_given} | {
        "size": shared.size_or_placeholder(options, "--size"),
        "align_corners": options["align_corners"] or None,
        "recompute_scale_factor": options["recompute_scale_factor"],
        "convention": convention_named(options["convention"], options["attribute"]),
    }

"""Respelling an error or a note for the Python function that was called.

Messages are written once, with the command's flags. For a caller in Python, a flag becomes that
function's keyword, and advice that the function cannot follow is left out.
"""

import inspect
import os
import re
import sys
from types import FrameType
from typing import NamedTuple

_COMMAND_LAYERS = ("cli", "batch", "inspection")
_PUBLIC_MODULES = ("functional", "xarray")
_SWITCHES = (
    *("ignore_orientation", "keep_metadata", "labels", "lenient", "premultiply_alpha"),
    *("recompute_scale_factor", "shrink_only"),
)
# Keywords of `tensortool.load`, which a function that is given an array points to.
_OF_LOAD = ("keep_metadata", "key", "lenient")
_WORDS = r"keep|expand|none|mean|minmax|nearest|onnx|onnxruntime|bool|(?:u?int|float)\d+"
_VALUE = rf"(?:\w+=[-\d:]+|[A-Z\d]+(?:,\w+)*|[a-z](?:,[a-z])+|{_WORDS})(?![\w-])"
_FLAG = (
    r"(?<!\S)(?:-o|--(?P<flag>[a-z][a-z-]*))(?![\w/=-]|\.\w)"
    rf"(?: (?P<values>{_VALUE}(?: or {_VALUE})?))?"
)
_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)"""
# Marks a flag for which the function has nothing.
_MISSING = "\0"


class Call(NamedTuple):
    """A running call of a public function."""

    # None where that is not known, as in a Dask task.
    keywords: frozenset[str] | None = None
    # The caller's own text, such as a file's name, which only looks like a flag.
    texts: tuple[str, ...] = ()

    def message(self, text: str) -> str:
        """Respell an error's message or a note: its cause, and any advice after a semicolon."""
        cause, *advice = self._respelt(text).split("; ")
        return "; ".join([cause.replace(_MISSING, ""), *filter(None, map(_possible, advice))])

    def hint(self, text: str) -> str | None:
        """Respell a hint. There is none if it is only for the command."""
        text = self._respelt(text).replace(", or pipe ", f", or {_MISSING}pipe ")
        advice = [_possible(each) for each in text.split("; ")]
        if not advice[0]:
            advice = [each.removeprefix("or ") for each in advice]
        return "; ".join(filter(None, advice)) or None

    def _respelt(self, text: str) -> str:
        own = [rf"(?<!\S){re.escape(each)}(?![\w-])" for each in self.texts]
        return re.sub(f"(?P<own>{'|'.join([_QUOTED, *own])})|{_FLAG}", self._keyword, text)

    def _keyword(self, match: re.Match[str]) -> str:
        if match["own"]:
            return match[0]
        flag = match["flag"] or "path"
        name = flag.removeprefix("no-").replace("-", "_")
        values = match["values"].split(" or ") if match["values"] else []
        values = [_literal(name, value) for value in values]
        if name in _SWITCHES:
            values = [str(not flag.startswith("no-"))]
        if self.keywords is None or name in self.keywords:
            spellings = [f"{name}={value}" for value in values] or [name]
        elif name == "layout":
            spellings = [f"tensortool.Named(x, {value})" for value in values] or [
                "tensortool.Named"
            ]
        elif name in _OF_LOAD:
            spellings = [f"tensortool.load(..., {name}={values[0] if values else '...'})"]
        else:
            return _MISSING + match[0]
        return " or ".join(f"`{each}`" for each in spellings)


def current_call() -> Call | None:
    """Return the call that this thread serves, or None if it serves a command."""
    exported = sys.modules["tensortool"].__all__
    frames: list[FrameType] = []
    frame = inspect.currentframe()
    while frame:
        package, _, module = frame.f_globals.get("__name__", "").partition(".")
        if package == "tensortool":
            layer, name = module.partition(".")[0], frame.f_code.co_qualname
            if layer in _COMMAND_LAYERS:
                return None
            is_exported = layer == "api" and name.partition(".")[0] in exported
            if (is_exported or module in _PUBLIC_MODULES) and not re.search(r"^_|<", name):
                frames.append(frame)
        frame = frame.f_back
    if not frames:
        return None
    given: dict[str, object] = {}
    for frame in reversed(frames):
        names, _, passed_on, values = inspect.getargvalues(frame)
        given |= {name: values.get(name) for name in names}
        if not passed_on:
            break
    items = [i for v in given.values() for i in (v if isinstance(v, list | tuple) else [v])]
    texts = [os.fsdecode(each) for each in items if isinstance(each, str | os.PathLike)]
    return Call(frozenset(given), tuple(text for text in texts if re.search(_FLAG, text)))


def _possible(advice: str) -> str:
    """Leave out the advice, or those of its alternatives, that only a command can follow."""
    if _MISSING not in advice:
        return advice
    choices = re.split(r", (?:or )?", advice) if ", or " in advice else []
    return ", or ".join(choice for choice in choices if _MISSING not in choice)


def _literal(name: str, value: str) -> str:
    """Spell a flag's value as Python does."""
    if name == "slice":
        axis, _, index = value.partition("=")
        if ":" in index:
            index = f"slice({', '.join(bound or 'None' for bound in index.split(':'))})"
        return f"{{{_literal('axes', axis)}: {index}}}"
    entries = value.split(",")
    # Capitals stand for numbers, as in LO,HI, unless they are the names of axes.
    is_text = name in ("axes", "layout") or value.islower()
    entries = [f'"{each}"' if is_text and not each.isdigit() else each for each in entries]
    return entries[0] if len(entries) == 1 else f"({', '.join(entries)})"

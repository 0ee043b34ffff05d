"""Opening the inputs of `compare` and `identify`, and listing and pairing directories."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tensortool.batch.inputs import Filters, Selection
from tensortool.core.boxes import Box
from tensortool.core.pipeline import Input, Source
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import (
    FileError,
    FormatError,
    OptionError,
    TensorToolError,
    naming_file_in_errors,
)
from tensortool.formats.format import ReadOptions
from tensortool.formats.read import open_input
from tensortool.formats.registry import stem
from tensortool.ops.operator import AxisOptions
from tensortool.steps.nodata import without_mask
from tensortool.system.streams import STANDARD_STREAM, input_name

# The path of each file, by its name within the directory.
Tree = dict[str, str]


class Operand(NamedTuple):
    """One of a command's two inputs, which names itself in its errors."""

    name: str
    input: Input

    @property
    def spec(self) -> ArraySpec:
        """The spec with the file's own type, which reading a mask as no-data may have widened."""
        return without_mask(self.input.spec) or self.input.spec


@contextlib.contextmanager
def open_operand(
    path: str, options: ReadOptions, axes: AxisOptions, note: Note
) -> Iterator[Operand]:
    """Open an input that must hold exactly one array."""
    name, opened = input_name(path), open_input(path, options, note)

    def close(*exception: Any) -> bool | None:
        # Closing fails if the file has changed. The caller's errors may be about another file.
        with naming_file_in_errors(name):
            return opened.__exit__(*exception)

    with contextlib.ExitStack() as stack:
        with naming_file_in_errors(name):
            inputs = opened.__enter__()
            stack.push(close)
            input = next(inputs)
            input = input.then(*axes.reading_steps(input.spec))
        yield Operand(name, input._replace(source=_NamedInErrors(input.source, name)))
        with naming_file_in_errors(name):
            if next(inputs, None) is not None:
                raise FormatError("it holds several arrays, and this command takes one")


def check_one_pipe(*paths: str) -> None:
    if paths.count(STANDARD_STREAM) > 1:
        raise OptionError(
            "standard input can be only one of the inputs", hint="use <(command) for another"
        )


class _NamedInErrors(Source):
    """A source that puts its file's name before any error in reading it."""

    def __init__(self, source: Source, name: str) -> None:
        self.spec, self.access, self.chunks = source.spec, source.access, source.chunks
        self.description, self._source, self._name = source.description, source, name

    def read(self, box: Box, out: Array | None = None) -> Array:
        with naming_file_in_errors(self._name):
            return self._source.read(box, out)


def list_tree(
    root: str, recursive: bool, note: Note, fail: Callable[[TensorToolError], None]
) -> Tree:
    """Find the arrays and pictures in a directory, sorted by path, and say what is left out."""
    selection = Selection(Filters(recursive, sorts_by_path=True))
    selection.add_named(root)
    for _, error in selection.unreadable:
        fail(error)
    deeper = "--recursive goes into its folders" if selection.stopped_at_folders else None
    if not (selection.inputs or selection.unreadable):
        fail(FileError(f"{root}: found no array or picture in it", deeper))
    elif deeper:
        note(f"only the top of {root} is read; {deeper}")
    if selection.inputs and selection.ignored_files:
        note(
            f"{root} also has {selection.ignored_files:,} hidden or other files, which are skipped"
        )
    return {found.name: found.path for found in selection.inputs}


def pair_trees(a: Tree, b: Tree) -> tuple[dict[str, tuple[str, str]], list[str], list[str]]:
    """Return the paths of each pair, by its name in `a`, and the names that each has left over.

    Files are paired by name. The rest are paired by stem, where each tree has only one such file.
    """
    partners = {name: name for name in a if name in b}
    stems_a, stems_b = (_by_stem(name for name in tree if name not in partners) for tree in (a, b))
    for shared, names in stems_a.items():
        if len(names) == len(stems_b[shared]) == 1:
            partners[names[0]] = stems_b[shared][0]
    pairs = {name: (a[name], b[partners[name]]) for name in a if name in partners}
    return pairs, sorted(a.keys() - partners), sorted(b.keys() - partners.values())


def _by_stem(names: Iterable[str]) -> dict[str, list[str]]:
    groups = collections.defaultdict(list)
    for name in names:
        groups[stem(name)].append(name)
    return groups

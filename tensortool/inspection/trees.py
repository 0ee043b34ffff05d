"""The files of a directory that `info` and `compare` look at."""

import collections
from collections.abc import Callable, Iterable

from tensortool.batch.finding import Filters, Selection
from tensortool.core.resources import Note
from tensortool.errors import FileError, TensorToolError
from tensortool.formats.registry import stem

# The path of each file, by its name within the directory.
Tree = dict[str, str]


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

    Files of one name are a pair, and so are two that alone differ only in their suffixes.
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

"""The paths as the user gave them, and the files of each input that follow from them."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tensortool.batch.inputs import Found, is_folder
from tensortool.batch.job import Files, OutputKind, Reference
from tensortool.errors import FileError, OptionError
from tensortool.formats.registry import (
    format_named,
    format_of_suffix,
    index_map_format,
    is_store,
    output_format,
    stem,
)
from tensortool.system.streams import STANDARD_STREAM, check_local, may_exist


class Paths(NamedTuple):
    """The paths among a command's options."""

    inputs: tuple[str, ...] = ()
    files_from: str | None = None
    output: str | None = None
    format: str | None = None
    indices_in: str | None = None
    reference: Reference | None = None
    indices_out: str | None = None
    peaks: str | None = None
    report: str | None = None
    overlay: str | None = None
    palette_from: str | None = None
    # The files that the options were read from, such as that of --config.
    configs: tuple[str, ...] = ()
    # Whether the command can send the results of many inputs to one file or stream.
    may_stack: bool = False
    # The report of --undo, and whether the one input is a batch, whose rows get a file each.
    undo: str | None = None
    splits_batch: bool = False
    makes_pyramids: bool = False

    @property
    def reference_path(self) -> str | None:
        return self.reference.path if self.reference else None

    @property
    def has_many_inputs(self) -> bool:
        is_several = len(self.inputs) > 1 or any(map(is_folder, self.inputs))
        return is_several or bool(self.files_from) or self.splits_batch

    @property
    def kind(self) -> OutputKind:
        if not self.has_many_inputs:
            return OutputKind.DIRECTORY if _means_folder(self.output) else OutputKind.FILE
        is_one_output = self.output is None or _is_file_name(self.output)
        return OutputKind.STACK if self.may_stack and is_one_output else OutputKind.DIRECTORY

    def check(self) -> None:
        """Refuse paths that cannot work together, whatever the files hold."""
        if "" in (*self.inputs, *self, self.reference_path):
            raise OptionError("a path is empty", hint="is a shell variable unset?")
        for output in filter(None, (self.output, self.indices_out, self.peaks, self.report)):
            check_local(output)
        if self.format is not None:
            format_named(self.format)
        if self.kind is OutputKind.STACK and (hint := self._stray_input_hint()):
            raise OptionError("one of the inputs does not exist", hint)
        if self.kind is OutputKind.DIRECTORY:
            self._check_directory()
        else:
            output_format(self.output or STANDARD_STREAM, self.format)
        if self.peaks and format_of_suffix(self.peaks):
            raise OptionError(f"--peaks writes CSV, but {self.peaks} is named as another format")
        if self.indices_out and not self._is_for_each(self.indices_out):
            index_map_format(self.indices_out)
        for flag, path in {
            **self._companions,
            "--indices": self.indices_in or self.indices_out,
            "--peaks": self.peaks,
        }.items():
            if _means_folder(path) and self._reads_standard_input:
                raise OptionError(
                    f"{flag} is a directory, and standard input has no name to go by there",
                    hint=f"give {flag} a file name",
                )

    def check_companions(self) -> None:
        """Refuse the job once if a file that every input needs is missing."""
        for flag, path in self._companions.items():
            if path and not may_exist(path):
                raise FileError(f"{flag} {path}: there is no such file or directory")

    def make_folders(self) -> None:
        """Make the directories that were named, so that one that cannot be made fails once."""
        if self.peaks and self._has_table_for_each:
            make_folder(self.peaks)
        if self.output and self.kind is OutputKind.DIRECTORY and self.output != os.devnull:
            make_folder(self.output)
        if self.indices_out and self._is_for_each(self.indices_out):
            make_folder(self.indices_out)

    def files(self, inputs: Iterable[Found]) -> Iterator[Files]:
        """Give each input its output, and the files that go with it."""
        output, indices_out = self._output_namer(), self._index_map_namer()
        indices_in = _finder(self.indices_in, self._is_for_each(self.indices_in), ".npy")
        reference = _finder(self.reference_path, _means_folder(self.reference_path), None)
        overlay = _finder(self.overlay, _means_folder(self.overlay), None)
        tables = self.peaks if self._has_table_for_each else None
        for path, name in inputs:
            yield Files(
                path,
                output(name),
                indices_in(name),
                reference(name),
                indices_out(name),
                _with_suffix(tables, ".csv", name) if tables else self.peaks,
                overlay(name),
                self.palette_from,
                (*self.configs, self.undo) if self.undo else self.configs,
            )

    @property
    def _companions(self) -> dict[str, str | None]:
        """The files that are read along with an input, by their flags."""
        return {
            "--indices": self.indices_in,
            "--overlay": self.overlay,
            **dict([self.reference] if self.reference else []),
        }

    @property
    def _has_table_for_each(self) -> bool:
        if self.peaks is None or _means_folder(self.peaks):
            return self.peaks is not None
        is_table = self.peaks.lower().endswith(".csv") or _is_file_name(self.peaks)
        return self.has_many_inputs and not is_table

    @property
    def _reads_standard_input(self) -> bool:
        return STANDARD_STREAM in self.inputs or not (self.inputs or self.files_from)

    def _check_directory(self) -> None:
        if self._reads_standard_input or self.reference_path == STANDARD_STREAM:
            raise OptionError(
                "standard input cannot be part of a job that writes a directory",
                hint="name the inputs, read their names with --files-from -, or give -o a file",
            )
        if self.output in (None, STANDARD_STREAM):
            raise OptionError(
                "the rows of a batch need an output directory"
                if self.splits_batch
                else "several inputs or a directory need an output directory",
                hint=self._stray_input_hint() or "name it with -o",
            )
        if self.peaks and self.has_many_inputs and not self._has_table_for_each:
            raise OptionError(
                "--peaks writes one table, so it takes one input",
                hint="give --peaks a directory, for a table of each",
            )
        # The values may be discarded where something else is written.
        discards = self.output == os.devnull and (self.indices_out or self.peaks)
        output = None if discards else self.output
        folders = {"-o": output, "--indices": self.indices_in or self.indices_out}
        for flag, path in folders.items():
            if path and (flag == "-o" or self.has_many_inputs) and _is_file_name(path):
                raise OptionError(
                    f"{flag} must be a directory for these inputs, but {path} names a file",
                    hint=self._stray_input_hint() or "end a new directory's name with a slash",
                )

    def _stray_input_hint(self) -> str | None:
        """Explain a stray input, as in `--size 224 224` or `in.png out.png`."""
        missing = [path for path in self.inputs if not may_exist(path)]
        for path in missing:
            if path.replace(".", "").isdigit():
                return f"{path} was taken for an input; write sizes with commas, as in 224,224"
        if self.output is None and len(self.inputs) == 2 and missing == [self.inputs[1]]:
            return f"{missing[0]} was taken for an input; if it is the output, put -o before it"
        return None

    def _is_for_each(self, path: str | None) -> bool:
        """Whether the path of --indices is a directory, with a file for each input."""
        if path is None:
            return False
        return _means_folder(path) or (
            self.kind is OutputKind.DIRECTORY and not _is_file_name(path)
        )

    def _output_namer(self) -> Callable[[str], str]:
        output = self.output or STANDARD_STREAM
        if self.kind is not OutputKind.DIRECTORY or output == os.devnull:
            return lambda name: output
        if self.format is None:
            name = _pyramid_name if self.makes_pyramids else _namesake
            return functools.partial(name, os.path.join(output, ""))
        return functools.partial(_with_suffix, output, "." + self.format.lower().lstrip("."))

    def _index_map_namer(self) -> Callable[[str], str | None]:
        if self.indices_out and self._is_for_each(self.indices_out):
            return functools.partial(_with_suffix, self.indices_out, ".npy")
        return lambda name: self.indices_out


def _finder(root: str | None, is_tree: bool, suffix: str | None) -> Callable[[str], str | None]:
    """Return the function from an input's name to the file that is read with it.

    A tree has one for each input: of the same name, though perhaps with another suffix.
    """
    if root is None or not is_tree:
        return lambda name: root
    files_by_stem = functools.lru_cache(maxsize=64)(_files_by_stem)

    def find(name: str) -> str:
        expected = os.path.join(root, name) if suffix is None else _with_suffix(root, suffix, name)
        folder, file = os.path.split(expected)
        found = files_by_stem(folder).get(stem(file), [])
        # Of none or several, only the expected name is safe, and it fails if it is missing.
        return os.path.join(folder, found[0]) if len(found) == 1 else expected

    return find


def _files_by_stem(folder: str) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for file in filter(format_of_suffix, os.listdir(folder) if os.path.isdir(folder) else ()):
        files.setdefault(stem(file), []).append(file)
    return files


def _namesake(folder: str, name: str) -> str:
    """Keep an input's name, unless its format is never written. `folder` ends in a separator."""
    format = format_of_suffix(name)
    if format and format.written_as:
        return _with_suffix(folder, "." + format.written_as, name)
    return folder + name


def _pyramid_name(folder: str, name: str) -> str:
    """Keep an input's name if its format can hold a pyramid. Any other becomes OME-Zarr."""
    format = format_of_suffix(name)
    is_kept = format and format.name in ("tiff", "zarr")
    return folder + name if is_kept else _with_suffix(folder, ".ome.zarr", name)


def _with_suffix(folder: str, suffix: str, name: str) -> str:
    return os.path.join(folder, stem(name) + suffix)


def _means_folder(path: str | None) -> bool:
    """Tell whether a path means a directory of files, which need not exist yet."""
    if path in (None, STANDARD_STREAM):
        return False
    return is_folder(path) or (path.endswith(os.sep) and not is_store(path))


def _is_file_name(path: str) -> bool:
    if is_folder(path):
        return False
    is_named_as_file = format_of_suffix(path) is not None
    return path == STANDARD_STREAM or os.path.exists(path.rstrip(os.sep)) or is_named_as_file


def make_folder(path: str) -> None:
    try:
        if not os.path.isdir(path or os.curdir):
            os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the directory {path}: {error.strerror}") from error

"""--undo: reading a report of `prepare`, and pairing its lines with a model's predictions."""

import io
import itertools
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensortool.batch.inputs import Filters, Found, Selection, is_folder
from tensortool.batch.job import Files
from tensortool.batch.outputs import Paths
from tensortool.batch.task import Task
from tensortool.core.arguments import MOST_ELEMENTS
from tensortool.core.axes import MOST_CHANNELS, find_axis
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Input
from tensortool.core.resources import DEFAULT_MAX_MEMORY
from tensortool.core.spec import ArraySpec
from tensortool.errors import FileError, FormatError, OptionError, naming_file_in_errors
from tensortool.formats.format import ReadOptions
from tensortool.formats.read import first_specs
from tensortool.formats.registry import format_of_suffix, is_stored, stem
from tensortool.ops.model_frame import ModelFrame
from tensortool.steps.shape import Slice, Transpose
from tensortool.system.streams import STANDARD_STREAM, input_name, open_stream

# A path's folders and its file's name, without the suffix.
Name = tuple[str, ...]

_WRONG_REPORT = "give the file that prepare's --report wrote for these predictions' inputs"
_SKIPPED = (
    "version 1.1 did not record where a skipped picture lies; run the same prepare command again "
    "with --skip-existing, which completes the report"
)


class Line(NamedTuple):
    """What a report says of one picture."""

    input: str
    output: str
    status: str
    # None if `prepare` failed, or if version 1.1 skipped the picture.
    frame: ModelFrame | None = None
    row: int | None = None


class Pairing:
    """Gives each prediction its line of a report, or refuses a report of other inputs."""

    def __init__(self, paths: Paths, reading: ReadOptions) -> None:
        assert paths.undo is not None
        self._flag, self._reading = f"--undo {input_name(paths.undo)}", reading
        with naming_file_in_errors(self._flag):
            self._lines = read_report(paths.undo)
        self._by_output = _Index([line for line in self._lines if line.row is None], "output")
        self._by_input = _Index(self._lines, "input")
        self._is_alone = not paths.has_many_inputs
        (path, *_) = paths.inputs or (STANDARD_STREAM,)
        self._has_rows = self._is_alone and self._is_batch(path)
        self.paths = paths._replace(splits_batch=self._has_rows and len(self._lines) > 1)

    def files(self, selection: Selection) -> list[Files]:
        """Return the files of each prediction or, for a batch, of each row.

        A picture that lacks its prediction is added to the selection's failures.
        """
        inputs = selection.inputs
        if self._has_rows and inputs:
            return list(self._rows(inputs[0]))
        lines = [self._line_of(found) for found in inputs]
        for picture in self._unpredicted(lines):
            error = FileError(
                f"{picture}: it is in the report, but has no prediction",
                hint="to undo only some predictions, name their files instead of the directory",
            )
            selection.unreadable.append((picture, error))
        pairs = zip(self.paths.files(inputs), lines, strict=True)
        return [files._replace(frame=line.frame) for files, line in pairs]

    def _unpredicted(self, paired: Sequence[Line]) -> list[str]:
        """Name the pictures that a directory lacks. Whoever names files asks only for those."""
        left = {line.input for line in self._lines if line.frame} - {line.input for line in paired}
        if not (left and any(map(is_folder, self.paths.inputs))):
            return []
        # A prediction that the options leave out is not missing.
        everything = Selection(Filters(recursive=True), filter(None, [self.paths.output]))
        for path in self.paths.inputs:
            everything.add_named(path)
        return sorted(
            left - {line.input for each in everything.inputs for line in self._find(each)}
        )

    def _find(self, found: Found) -> list[Line]:
        return self._by_output.find(found) or self._by_input.find(found)

    def _is_batch(self, path: str) -> bool:
        """Tell whether a lone prediction has all of the report's rows. Refuse other numbers."""
        count = len({line.row for line in self._lines} - {None})
        if not count:
            return False
        if not is_stored(path):
            raise FileError(
                f"{input_name(path)} is no file, and a batch is read once for each row"
                if path == STANDARD_STREAM or os.path.exists(path)
                else f"{path}: there is no such file"
            )
        with naming_file_in_errors(path):
            spec, *others = first_specs(path, self._reading, 2)
        has_rows = len(spec.shape) > 2 and spec.axis_named("H") != 0
        is_whole = has_rows and spec.shape[0] == count and not others
        named = self._by_input.find(Found(path, os.path.basename(path)))
        if count == 1 or (is_whole and not named) or (named and not is_whole):
            return is_whole
        if is_whole:
            raise OptionError(
                f"{path} may be a batch of {count}, or the prediction for {named[0].input}",
                hint="rename a batch, or name the directory of predictions",
            )
        raise FileError(
            f"{self._flag} has {count:,} rows, but {path} "
            + ("holds several arrays" if others else f"has shape {spec.shape}"),
            hint="a batch has a row for each picture on its first axis; "
            "name any other prediction after its picture",
        )

    def _rows(self, batch: Found) -> Iterator[Files]:
        rows: dict[int, Line] = {}
        for line in self._lines:
            if line.row is None:
                continue
            first = rows.setdefault(line.row, line)
            if (first.input, first.frame) != (line.input, line.frame):
                raise FileError(
                    f"{self._flag} gives row {line.row} to both {first.input} and {line.input}",
                    hint="give the report of one batch",
                )
        if missing := set(range(len(rows))) - set(rows):
            raise FileError(f"{self._flag} has no line for row {min(missing)}", _WRONG_REPORT)
        suffix = batch.name[len(stem(batch.name)) :]
        for _, line in sorted(rows.items()):
            # A drive inside a path would start it anew on Windows.
            parts = [os.path.splitdrive(part)[1] for part in self._by_input.in_tree(line.input)]
            (files,) = self.paths.files([Found(batch.path, os.path.join(*parts) + suffix)])
            yield files._replace(frame=line.frame, input_row=line.row)

    def _line_of(self, found: Found) -> Line:
        lines = self._find(found)
        if self._is_alone and len(self._lines) == 1:
            lines = self._lines
        name, done = input_name(found.path), [line for line in lines if line.frame]
        if not lines:
            raise FileError(
                f"{self._flag} has no picture that is named like {name}",
                hint=f"{_WRONG_REPORT}; --exclude leaves a file out",
            )
        if not done and lines[0].status == "skipped":
            raise FileError(f"{self._flag} has no placement for {lines[0].input}", _SKIPPED)
        if not done:
            raise FileError(
                f"{self._flag} says that {lines[0].input} failed, so {name} is not made of it",
                hint=f"{_WRONG_REPORT}; --exclude leaves a file out",
            )
        if others := [line for line in done if line.frame != done[0].frame]:
            raise FileError(
                f"{self._flag} has two places for {name}: of {done[0].input} and {others[0].input}",
                hint="give the report of one job, and keep the predictions in its folders",
            )
        return done[0]


class _Index:
    """Finds lines by the end of a path, since a report does not say where its tree begins."""

    def __init__(self, lines: Sequence[Line], field: str) -> None:
        self._lines: dict[Name, list[tuple[Name, Line]]] = {}
        names = [_name(getattr(line, field)) for line in lines]
        levels = zip(*[name[:-1] for name in names], strict=False)
        self._shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
        for name, line in zip(map(_comparable, names), lines, strict=True):
            for start in range(len(name)):
                self._lines.setdefault(name[start:], []).append((name, line))

    def in_tree(self, path: str) -> Name:
        """Return a name without the folders that all share."""
        return _name(path)[self._shared :]

    def find(self, found: Found) -> list[Line]:
        """Return the lines that end like a file's name. Of several, its folders decide."""
        name, path = (
            _comparable(_name(each)) for each in (found.name, os.path.abspath(found.path))
        )
        matches = self._lines.get(name, [])
        for length in range(len(name) + 1, len(path) + 1):
            matches = self._lines.get(path[-length:], matches)
        at_top = [line for whole, line in matches if whole[self._shared :] == name]
        return at_top or [line for _, line in matches]


def _name(path: str) -> Name:
    """Split a path of any system, and drop the parts that could lead out of a folder."""
    parts = re.split(r"[\\/]", re.sub(r"^[A-Za-z]:(?=[\\/])", "", path))
    *folders, file = [part for part in parts if part.strip(". ")] or ["_"]
    return *folders, stem(file) if format_of_suffix(file) else file


def _comparable(name: Name) -> Name:
    return tuple([unicodedata.normalize("NFC", part) for part in name])


def read_report(path: str) -> list[Line]:
    with open_stream(path) as stream:
        data = bytes(stream.read_rest(DEFAULT_MAX_MEMORY))
    text, lines = data.decode(json.detect_encoding(data), "replace"), []
    for number, row in enumerate(io.StringIO(text, newline=None), 1):
        try:
            lines += [_line(json.loads(row.lstrip("\ufeff")))] if row.strip() else []
        except (json.JSONDecodeError, RecursionError) as error:
            hint = "a report has one object on each line; is it cut short, or indented?"
            raise FormatError(f"line {number} is not JSON", hint) from error
        except KeyError as error:
            raise FormatError(f"line {number} has no {error}", _WRONG_REPORT) from error
        except (TypeError, ValueError, OverflowError) as error:
            raise FormatError(
                f"line {number} is not as prepare writes it", _WRONG_REPORT
            ) from error
    if not any(line.frame for line in lines):
        is_resumed = any(line.status == "skipped" for line in lines)
        raise FormatError(
            "it has no picture's placement", _SKIPPED if is_resumed else _WRONG_REPORT
        )
    return lines


def _line(record: dict[str, Any]) -> Line:
    input, output, status = record["input"], record["output"], record["status"]
    if not (type(input) is type(output) is str) or b"\0" in os.fsencode(input):
        raise ValueError("a path is no text")
    if status == "failed" or (status == "skipped" and "scale" not in record):
        return Line(input, output, status)
    scale, offset = (tuple(map(float, record[key])) for key in ("scale", "offset"))
    if len(scale) != 2 or len(offset) != 2 or min(scale) <= 0:
        raise ValueError("a placement has two positive scales")
    if not all(abs(number) < MOST_ELEMENTS for number in scale + offset):
        raise ValueError("a placement is finite")
    if "source_size" in record:
        source, model = (_lengths(record[key]) for key in ("source_size", "model_size"))
        padding = tuple((int(before), int(after)) for before, after in record["padding"])
        frame = ModelFrame(source, model, scale, offset, bool(record["is_transposed"]), padding)
    else:
        before, after = (_lengths(record[key]) for key in ("input_shape", "output_shape"))
        frame = min(_possible_frames(before, after, scale, offset), key=_distance_from_centre)
    sides = zip(frame.source_size, frame.model_size, scale, offset, strict=True)
    if not all(-pixels * factor < start < room for pixels, room, factor, start in sides):
        raise ValueError("the picture lies outside the model's input")
    borders = zip(frame.padding, frame.model_size, strict=True)
    if not all(min(border) >= 0 and sum(border) < room for border, room in borders):
        raise ValueError("the border leaves no room for the picture")
    row = None if record.get("row") is None else int(record["row"])
    return Line(input, output, status, frame, row)


def _lengths(numbers: list[float]) -> Shape:
    if not all(length >= 1 and length % 1 == 0 for length in numbers):
        raise ValueError("a length is a whole number")
    return tuple(map(int, numbers))


def _possible_frames(
    before: Shape, after: Shape, scale: tuple[float, ...], offset: tuple[float, ...]
) -> Iterator[ModelFrame]:
    """Give the frames that fit a line of version 1.1, which names no axes; likeliest first."""
    for source, model in itertools.product(_planes(before), _planes(after)):
        sizes = tuple(before[axis] for axis in source), tuple(after[axis] for axis in model)
        padding = tuple(map(_border, *sizes, scale, offset))
        yield ModelFrame(*sizes, scale, offset, model[0] > model[1], padding)


def _border(pixels: int, room: int, scale: float, start: float) -> Shape:
    """Work out the padding before and after a picture, which version 1.1 did not record."""
    length, between_centres = round(pixels * scale, 6), round((pixels - 1) * scale, 6)
    # Aligned corners leave the outer half of the outermost pixels out of an enlargement.
    if scale > 1 and length % 1 and not between_centres % 1:
        length = between_centres + 1
    before = round(start + (max(scale - 1, 0) / 2 if round(start, 6) % 1 else 0))
    return max(before, 0), max(room - before - max(int(length), 1), 0)


def _planes(shape: Shape) -> list[tuple[int, ...]]:
    """List the pairs of axes that may be H and W, preferring long, adjacent and late ones."""
    return sorted(
        itertools.permutations(range(len(shape)), 2),
        key=lambda axes: (
            sum(shape[axis] <= MOST_CHANNELS for axis in axes),
            abs(axes[0] - axes[1]),
            axes[0] > axes[1],
            -sum(axes),
        ),
    )


def _distance_from_centre(frame: ModelFrame) -> int:
    """Measure how unlikely a frame is: version 1.1 centred every picture, to within a pixel."""
    sides = zip(frame.source_size, frame.model_size, frame.scale, frame.offset, strict=True)
    margins = (2 * start + pixels * scale - room for pixels, room, scale, start in sides)
    return sum(max(round(abs(margin)) - 1, 0) for margin in margins)


class UndoTask(Task):
    """The task of one prediction, which may be a row of its file."""

    def _bind(self, input: Input) -> None:
        job, row = self.job, self.files.input_row
        choice = job.axes
        if not (choice.layout or choice.axes or {"H", "W"} <= set(input.spec.names or ())):
            choice = choice._replace(layout=self._layout(input.spec))
        if row is not None:
            names, rank = choice.layout or input.spec.names, len(input.spec.shape)
            if job.classes is not None and find_axis(job.classes, rank, names) == 0:
                raise OptionError("axis 0 has the batch's rows", hint="for N,C,H,W give --argmax 1")
            choice = choice._replace(slice=((0, (row, row + 1, None)), *(choice.slice or ())))
        self.job = job._replace(axes=choice)
        super()._bind(input)
        self.job = job
        if row is not None:
            self.pipeline = self.pipeline.then(Slice.of([(0, 0)], self.pipeline.specs[0]))
        result = self.pipeline.specs[0]
        height, width = result.axis_named("H"), result.axis_named("W")
        if input.spec.names is None and height and width is not None and width < height:
            order = list(range(len(result.shape)))
            order[height], order[width] = width, height
            self.pipeline = self.pipeline.then(Transpose(tuple(order)))

    def _layout(self, spec: ArraySpec) -> tuple[str, ...]:
        """Name the axes of a prediction that has no names: H, W, C and any leading N."""
        frame, classes, rank = self.files.frame, self.job.classes, len(spec.shape)
        assert frame is not None
        rows = self.files.input_row is not None
        if isinstance(classes, int):
            classes = find_axis(classes, rank) - rows
        one = ArraySpec(spec.shape[rows:], spec.dtype)
        height, width = (axis + rows for axis in frame.plane_of(one, classes, self.note))
        others = [axis for axis in range(rank) if axis not in (height, width)]
        names = {axis: f"N{axis or ''}" for axis in others} | dict.fromkeys(others[rows:][-1:], "C")
        return tuple((names | {height: "H", width: "W"})[axis] for axis in range(rank))

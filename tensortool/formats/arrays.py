"""What array formats share: another order of axes, the member of `--key`, and what is kept."""

from collections.abc import Collection
from typing import Any

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Sink
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import Array, ArraySpec, Metadata
from tensortool.errors import FormatError
from tensortool.formats.metadata import Meaning, note_losses

# Deflate spends at least two bits on a run of at most 258 bytes.
BEST_DEFLATE_RATIO = 1032
# No picture's keyword starts so, and so no picture's text is taken for carried fields.
_CARRIED = "\0"


class TransposedSink(Sink):
    """Takes an array for a sink whose axis `i` is the array's axis `order[i]`."""

    def __init__(self, sink: Sink, spec: ArraySpec, order: tuple[int, ...]) -> None:
        self.sink, self.order = sink, order
        if sink.in_order:
            self.chunks = spec.shape
        elif sink.chunks is not None:
            self.chunks = tuple(sink.chunks[order.index(axis)] for axis in range(len(order)))

    def write(self, box: Box, values: Array) -> None:
        self.sink.write(tuple(box[axis] for axis in self.order), values.transpose(self.order))

    def finish(self) -> None:
        self.sink.finish()


def choose_members(keys: Collection[str], key: str | None, every_member: bool) -> list[str]:
    """Return the keys of the arrays to read, or list them all for the user to pick one."""
    if key is None and (len(keys) == 1 or every_member):
        return list(keys)
    if key is not None and key in keys:
        return [key]
    raise FormatError(
        f"it holds {len(keys)} arrays" if key is None else f"it holds no array named {key!r}",
        hint=f"pick one with --key: {', '.join(map(repr, keys))}",
    )


def carrying(spec: ArraySpec, format: str, fields: dict[str, Any]) -> ArraySpec:
    """Attach what only an output of the same format can keep, for one that replaces its input.

    The fields travel as text, so any other format reports them as a loss.
    """
    import json

    text = (*(spec.metadata or Metadata()).text, (_CARRIED + format, json.dumps(fields)))
    return spec._replace(metadata=Metadata(text=text))


def take_carried(spec: ArraySpec, format: str) -> tuple[ArraySpec, dict[str, Any]]:
    """Undo `carrying`: return the spec without that format's fields, and the fields."""
    text = dict(spec.metadata.text) if spec.metadata else {}
    if spec.metadata is None or (fields := text.pop(_CARRIED + format, None)) is None:
        return spec, {}
    import json

    rest = spec.metadata._replace(text=tuple(text.items()))
    return spec._replace(metadata=rest if any(rest) else None), json.loads(fields)


def note_dropped(
    spec: ArraySpec,
    kind: str,
    note: Note,
    held: Meaning = Meaning.NOTHING,
    keeps_color: bool = False,
) -> None:
    """Say what a bare array loses that changes the meaning of its values."""
    note_losses(spec, kind, held, note)
    if spec.palette is not None:
        dropped = f"{kind} cannot hold a palette, so it is dropped and the indices are kept"
        note(Loss(f"{dropped}; --palette expand gives the colours"))
    if spec.color is not None and not keeps_color:
        note(Loss(f"the channels are {spec.color}, which {kind} does not record"))

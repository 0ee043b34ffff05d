"""What array formats share: another order of axes, the member of `--key`, and notes of losses."""

from collections.abc import Collection

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Sink
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.meaning import Meaning, note_losses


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
        note(
            f"{kind} cannot hold a palette, so it is dropped and the indices are kept; "
            "--palette expand gives the colours"
        )
    if spec.color is not None and not keeps_color:
        note(f"the channels are {spec.color}, which {kind} does not record")

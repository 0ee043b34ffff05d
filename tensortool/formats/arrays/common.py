"""The rules that array formats share: which member `--key` picks, and what an output loses."""

from collections.abc import Collection

from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.meaning import Meaning, note_losses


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

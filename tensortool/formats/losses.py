"""Saying which of a picture's tags an output will lack."""

from collections.abc import Container, Sequence
from typing import TypeVar

from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, ColorTags, Metadata

Tags = TypeVar("Tags", ColorTags, Metadata)

METADATA = ("EXIF", "XMP", "text")
COLOR_TAGS = ("CICP", "gamma", "chromaticities")

# What a picture with no tags is taken to be, so that dropping these loses nothing.
_SRGB = ((1, 13), (1 / 2.2,), (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06))
_TOLERANCE = 0.001


def fit_tags(spec: ArraySpec, format_name: str, held: Container[str], note: Note) -> ArraySpec:
    """Drop the colour tags and metadata that a format cannot hold, and say what is lost."""
    if not (spec.left_out or spec.color_tags or spec.metadata):
        return spec
    lost = [kind for kind in _unusual(spec.color_tags) if kind not in held]
    lost += [kind for kind in metadata_kinds(spec.metadata or Metadata()) if kind not in held]
    if lost:
        note(f"{format_name} cannot hold the input's {_listed(lost)}, so that is dropped")
    if spec.left_out:
        keepable = [kind for kind in spec.left_out if kind in METADATA and kind in held]
        advice = f"; --keep-metadata carries the {_listed(keepable)}" if keepable else ""
        note(f"left out of the output: {_listed(spec.left_out)}{advice}")
    tags, metadata = spec.color_tags, spec.metadata
    return spec._replace(
        color_tags=tags and _only(tags, COLOR_TAGS, held),
        metadata=metadata and _only(metadata, METADATA, held),
    )


def note_array_losses(spec: ArraySpec, format_name: str, note: Note) -> None:
    """Say what an array format, which holds none of a picture's tags, will lack."""
    if spec.icc_profile:
        note(f"{format_name} cannot hold an ICC profile, so it is dropped")
    fit_tags(spec, format_name, (), note)


def metadata_kinds(metadata: Metadata) -> list[str]:
    return [kind for kind, content in zip(METADATA, metadata, strict=True) if content]


def _only(record: Tags, kinds: tuple[str, ...], held: Container[str]) -> Tags | None:
    fields = zip(record._fields, record, kinds, strict=True)
    kept = {field: value for field, value, kind in fields if value and kind in held}
    return type(record)(**kept) if kept else None  # type: ignore[arg-type]


def _unusual(tags: ColorTags | None) -> list[str]:
    if tags is None:
        return []
    given = tags.cicp, (tags.gamma,) if tags.gamma else None, tags.chromaticities
    return [
        kind
        for kind, numbers, usual in zip(COLOR_TAGS, given, _SRGB, strict=True)
        if numbers and any(abs(a - b) > _TOLERANCE for a, b in zip(numbers, usual, strict=True))
    ]


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))

"""Photoshop's image resources, in which a picture's IPTC records are stored."""

from tensortool.core.spec import ArraySpec
from tensortool.formats.metadata import Fate, Fates

_SIGNATURE = b"8BIM"
_NAME_AT = 6  # after the signature and the number

# By their numbers in Adobe's "Photoshop File Formats Specification".
FATES = Fates(
    "photoshop",
    "Photoshop resource",
    # The caption, the IPTC records, the copyright's flag and address, and the records' digest.
    private=map(str, (1008, 1028, 1034, 1035, 1061)),
    stale=map(
        str,
        (
            *(1005, 1030, 1033, 1036, 1057, 1064),  # resolution, coding and thumbnails
            *(1001, 1002, *range(1011, 1017), 1062, 1071, *range(1082, 1087), 10000),  # printing
            *(1010, 1024, 1026, 1032, 1037, 1041, 1044, 1049, 1050, 1054),  # the editor's state
            *(1069, 1072, 4000, 4001),
        ),
    ),
)


def descriptions(spec: ArraySpec, data: bytes, room: int) -> tuple[ArraySpec, list[bytes]]:
    """Return the spec with the unknown resources left out, and the private ones in parts."""
    private, unknown, start = [], [], 0
    while data.startswith(_SIGNATURE, start) and start + _NAME_AT < len(data):
        # The name has a byte for its length, and like the content is padded to an even size.
        length_at = start + _NAME_AT + 2 + (data[start + _NAME_AT] & ~1)
        length = int.from_bytes(data[length_at : length_at + 4])
        end = length_at + 4 + length + length % 2
        number = str(int.from_bytes(data[start + len(_SIGNATURE) : start + _NAME_AT]))
        if (fate := FATES.fate(number)) is Fate.PRIVATE:
            private.append(data[start:end])
        elif fate is Fate.UNKNOWN:
            unknown.append(FATES.title(number))
        start = end
    if data[start:].strip(b"\0"):
        unknown.append("IPTC")
    kept = b"".join(private)
    return spec.leaving_out(*unknown), [kept[at : at + room] for at in range(0, len(kept), room)]

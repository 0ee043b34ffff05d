"""Ways to damage a file. Each takes the file's bytes and a `random.Random`, and gives new bytes.

Where a length or a checksum would stop the damage at the door, it is made right again.
"""

import gzip
import io
import json
import math
import re
import struct
import zlib

import tifffile

INTEGERS = [0, 1, 2, 3, 4, 5, 8, 16, 127, 128, 255, 256, 2**15, 2**16 - 1, 2**31 - 1, 2**31, -1]
FLOATS = [0.0, -1.0, 1e-38, 3e38, math.inf, math.nan]
WORDS = [b"", b"0", b"1", b"2", b"-1", b"0.5", b"1e999", b"1e-320", b"nan", b"9" * 25, b"true"]
WORDS += [b"null", b"x", b"[]", b"%00", b"%1b", b"&#27;", b"\x1b", b"\xff", "é".encode()]
VALUES = [None, True, 0, 1, -1, 2**31, 10**400, 0.5, 1e308, math.nan, "", "x", "\x1b[2J", "\ud800"]
VALUES += [[], [0], [[]], [None], ["x", "x"], {}, {"name": 1}]


def of_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 3])):
        at, order = chance.randrange(len(data) or 1), chance.choice(["little", "big"])
        width = chance.choice([1, 1, 2, 4, 8])
        aligned = at - at % min(width, 2)
        match chance.randrange(10):
            case 0:
                del data[at:]
            case 1:
                data[at : at + chance.randrange(9)] = data[chance.randrange(at + 1) :][:width]
            case 2:
                data[at : at + 1] = bytes(b ^ 1 << chance.randrange(8) for b in data[at : at + 1])
            case 3:
                number = struct.pack(chance.choice(["<f", ">f", "<d"]), chance.choice(FLOATS))
                data[at - at % 4 : at - at % 4 + len(number)] = number
            case 4:  # an offset into the file, or a length
                number = chance.randrange(len(data) + 1) % 256**width
                data[aligned : aligned + width] = number.to_bytes(width, order)
            case _:
                number = chance.choice(INTEGERS) % 256**width
                data[aligned : aligned + width] = number.to_bytes(width, order)
    return bytes(data)


def of_text(data, chance):
    """Replace a word, a number or a sign by an odd one, or by another of the same text."""
    tokens = re.findall(rb"[\w.]+|.", data, re.DOTALL) or [b""]
    numbers = [at for at, token in enumerate(tokens) if token[:1].isdigit()]
    for _ in range(chance.choice([1, 1, 2])):
        at = chance.choice(chance.choice([numbers, None]) or range(len(tokens)))
        tokens[at] = chance.choice(chance.choice([WORDS, WORDS, tokens]))
    return b"".join(tokens)


def of_json(data, chance):
    """Replace, remove or repeat one value, at any depth."""
    document = json.loads(data) or {"nodata": 0}
    places = list(_places(document))
    parent, key = chance.choice(places)
    match chance.randrange(6):
        case 0:
            del parent[key]
        case 1 if isinstance(parent, list):
            parent.append(parent[key])
        case 2:
            other, name = chance.choice(places)
            parent[key] = json.loads(json.dumps(other[name]))
        case _:
            parent[key] = chance.choice(VALUES)
    return json.dumps(document).encode()


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])


def of_gzip(data, chance):
    return gzip.compress(of_bytes(gzip.decompress(data), chance), mtime=0)


def of_npy_header(data, chance):
    end = 10 + int.from_bytes(data[8:10], "little")
    header = of_text(data[10:end].rstrip(), chance) + b"\n"
    return data[:8] + len(header).to_bytes(2, "little") + header + data[end:]


def of_safetensors_header(data, chance):
    end = 8 + int.from_bytes(data[:8], "little")
    header = of_json(data[8:end], chance)
    return len(header).to_bytes(8, "little") + header + data[end:]


def of_png_chunk(data, chance):
    chunks, at = [], 8
    while at < len(data):
        end = at + 8 + int.from_bytes(data[at : at + 4])
        chunks.append(data[at + 4 : end])
        at = end + 4
    at = chance.randrange(len(chunks))
    match chance.randrange(6):
        case 0:
            del chunks[at]
        case 1:
            chunks.insert(at, chance.choice(chunks))
        case _:
            chunks[at] = chunks[at][:4] + of_bytes(chunks[at][4:], chance)
    framed = (
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )
    return data[:8] + b"".join(framed)


def of_jpeg_segment(data, chance):
    """Damage one of the segments before the first scan."""
    spans, at = [], 2
    while data[at + 1] != 0xDA:
        spans.append((at + 2, at := at + 2 + int.from_bytes(data[at + 2 : at + 4])))
    start, end = chance.choice(spans)
    content = of_bytes(data[start + 2 : end], chance)
    return data[:start] + (len(content) + 2).to_bytes(2) + content + data[end:]


def of_tiff_tag(data, chance):
    """Change a tag's code, type, count or value, or where a page says that the next one is."""
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as tiff:
        tags = [tag for page in tiff.pages for tag in page.aspage().tags]
        texts = [tag for tag in tags if isinstance(tag.value, str) and len(tag.value) > 20]
        if texts and chance.random() < 0.5:
            tag = chance.choice(texts)
            tag.overwrite(of_text(tag.value.encode(), chance))
            return file.getvalue()
        tag, order, wide = chance.choice(tags), tiff.byteorder, "Q" if tiff.is_bigtiff else "I"
        starts = [page.offset for page in tiff.pages]
        link = max(each.offset for each in tags) + tiff.tiff.tagsize
    kind = tifffile.TIFF.DATA_FORMATS[tag.dtype][-1]
    item = struct.calcsize(order + kind)
    place = tag.valueoffset + item * chance.randrange(tag.count)
    at, form, number = chance.choice(
        [
            (tag.offset, "H", chance.choice(tags).code),
            (link, wide, chance.choice([*starts, chance.randrange(len(data))])),
            (tag.offset + 2, "H", chance.randrange(19)),
            (tag.offset + 4, wide, chance.choice([tag.count - 1, tag.count + 1, 0, 2, 2**31])),
            *[(place, kind, chance.choice(FLOATS if kind in "fd" else INTEGERS))] * 3,
        ]
    )
    if form not in "fd":
        form = form.replace("s", "b").upper()
        number %= 256 ** struct.calcsize(order + form)
    changed = bytearray(data)
    struct.pack_into(order + form, changed, at, number)
    return bytes(changed)

"""The deflate of formats for which no level was asked: ISA-L's.

Beside libdeflate's lowest level it is twice as fast on photographs, which become 3 to 7% larger,
and eight times as fast on masks, which become 18% larger.
"""

import zlib

from isal import isal_zlib

_LEVEL = 2
# If its first block is long, ISA-L hashes an address in place of some of the first bytes, and now
# and then the same data gives other bytes on another run. A short first block avoids that code.
_FIRST_BLOCK = 16


def deflate(data: memoryview, is_part: bool = False) -> bytes:
    """Return a zlib stream or, for a part, bare blocks that others may follow."""
    compressor = isal_zlib.compressobj(_LEVEL, wbits=-15 if is_part else 15)
    first = compressor.compress(data[:_FIRST_BLOCK]) + compressor.flush(zlib.Z_SYNC_FLUSH)
    rest = compressor.compress(data[_FIRST_BLOCK:])
    return b"".join(
        [first, rest, compressor.flush(zlib.Z_SYNC_FLUSH if is_part else zlib.Z_FINISH)]
    )

"""Reads a compressed column in pieces, since its text can take hundreds of megabytes."""

import zlib
from collections.abc import Iterator

_PIECE_BYTES = 2**16


def inflated_pieces(compressed: bytes) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    # What one call leaves of its input is copied, so the input comes in pieces too.
    for start in range(0, len(compressed), _PIECE_BYTES):
        rest = compressed[start : start + _PIECE_BYTES]
        while rest:
            yield inflater.decompress(rest, _PIECE_BYTES)
            rest = inflater.unconsumed_tail
    yield inflater.flush()

import random
import struct

import pytest

from parsers.containers.cursor import Cursor, Truncated
from parsers.upload import File


def file_of(folder, data):
    (folder / "data").write_bytes(data)
    return File.at("data", folder / "data")


def test_reads_across_buffers_give_the_file(tmp_path):
    rng = random.Random(0)
    data = rng.randbytes(300_000)
    cursor = Cursor(file_of(tmp_path, data))
    while cursor.left:
        start, length, elsewhere = (
            cursor.offset,
            min(rng.choice((1, 5000, 70_000)), cursor.left),
            rng.randrange(310_000),
        )
        assert cursor.take(length) == data[start : start + length]
        assert cursor.peek(elsewhere, 9000) == data[elsewhere : elsewhere + 9000]


def test_a_length_is_checked_against_the_end_before_it_is_read(tmp_path):
    cursor = Cursor(file_of(tmp_path, struct.pack(">3i", 1, -2, 3)), end=10, order=">")
    assert cursor.numbers("i", 2) == (1, -2)
    with pytest.raises(
        Truncated, match="needs 8,589,934,592 bytes from byte 8, but has only 2 left"
    ) as raised:
        cursor.numbers("q", 2**30)
    assert raised.value.offset == 8


def test_a_large_file_that_is_opened_again_has_its_new_head(tmp_path):
    for first in (b"a", b"b"):
        (tmp_path / "data").write_bytes(first.ljust(2**20))
        assert Cursor(File.at("data", tmp_path / "data")).take(4096) == first.ljust(4096)

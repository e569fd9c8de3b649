"""Figures from the integers and scales of blocks, against those of the gguf package's decoding."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from audit.statistics.scanner import Scanner
from benchmarks.blocks import OTHERS, TARGETS
from benchmarks.writers.gguf import blocks
from parsers.gguf.blocks import TYPES, encoding
from parsers.gguf.packings import PACKINGS
from parsers.reading import Reader, read_values
from parsers.tensor import Tensor

CODES = {block.name: code for code, block in TYPES.items()}
EDGES = [0, 1, 0x03, 0x0F, 0x11, 0x3C, 0x40, 0x7B, 0x7C, 0x7F, 0x80, 0x88, 0xBC, 0xFC, 0xFF]
"""Bytes of which zeros, subnormals, ones, the largest float16, infinities and NaN are made."""
every_type = pytest.mark.parametrize("kind", PACKINGS)


def tensor_of(kind, rows):
    count = len(rows) * TYPES[CODES[kind]].elements
    return Tensor("w", kind, (count,), rows.nbytes, rows.tobytes(), encoding=encoding(CODES[kind]))


def measure(tensor):
    with Reader() as reader:
        return Scanner(reader).measure(tensor)


def with_encoding(tensor, **changes):
    return replace(tensor, encoding=replace(tensor.encoding, **changes))


def assert_as_decoded(kind, rows):
    tensor = tensor_of(kind, rows)
    found = measure(with_encoding(tensor, decode=None))
    expected = measure(with_encoding(tensor, unpack=None))
    assert replace(found, mean=0, std=0) == replace(expected, mean=0, std=0)
    values = read_values(tensor, tensor.count)
    finite = values[np.isfinite(values)].astype(float)
    if finite.size:
        rounding = 2**-24 * np.sqrt(np.mean(finite**2))
        assert (found.mean, found.std) == pytest.approx((finite.mean(), finite.std()), rel=0, abs=rounding)
    else:
        assert (found.mean, found.std) == (None, None)
    return found


def finite_blocks(kind, rows):
    tensor = tensor_of(kind, rows)
    return rows[np.isfinite(read_values(tensor, tensor.count)).reshape(len(rows), -1).all(axis=1)]


def test_every_block_type_is_described_and_benchmarked():
    assert (
        {block.name for block in TYPES.values() if block.elements > 1} == {*PACKINGS} == {*TARGETS, *OTHERS}
    )


@every_type
def test_random_bytes_have_the_figures_of_their_values(kind):
    rng = np.random.default_rng(CODES[kind])
    for count in (1, 2, 7, 601):
        rows = rng.integers(0, 256, (count, TYPES[CODES[kind]].nbytes), np.uint8)
        assert_as_decoded(kind, rows)
        assert_as_decoded(kind, finite_blocks(kind, rows))


@every_type
def test_zero_subnormal_negative_and_non_finite_scales(kind):
    rng = np.random.default_rng(CODES[kind])
    seen = []
    for _ in range(40):
        alphabet = rng.choice(EDGES, rng.integers(2, 5)).astype(np.uint8)
        rows = rng.choice(alphabet, (rng.choice([1, 3, 50]), TYPES[CODES[kind]].nbytes))
        seen.append(assert_as_decoded(kind, rows))
    assert any(figures.zeros for figures in seen)
    assert any(figures.nan or figures.inf for figures in seen) or kind == "nvfp4"


@every_type
def test_blocks_of_one_repeated_byte(kind):
    for byte in EDGES:
        figures = assert_as_decoded(kind, np.full((3, TYPES[CODES[kind]].nbytes), byte, np.uint8))
        assert figures.min != figures.max or not figures.std


@every_type
def test_realistic_blocks_over_several_batches(kind, monkeypatch):
    monkeypatch.setattr("audit.statistics.blocks.BATCH", 2**17)
    monkeypatch.setattr("audit.statistics.blocks._WIDENED", 40_000)
    some = blocks(kind, 2**16)
    rng = np.random.default_rng(0)
    rows = some[rng.integers(0, len(some), (2**18 + 2**12) // TYPES[CODES[kind]].elements)]
    rows[100:102] = 0
    assert assert_as_decoded(kind, rows).histogram["sampled"]


@pytest.mark.parametrize("every", [1, 100])
def test_an_offset_that_cancels_an_integer_gives_zeros_in_few_blocks_or_many(every):
    rows = blocks("q4_1", 2**15).copy()
    rows[:, :4] = np.array([0.25, -0.3], "<f2").view(np.uint8)
    rows[::every, :4] = np.array([0.25, -1.75], "<f2").view(np.uint8)
    packed = rows[::every, 4:]
    assert assert_as_decoded("q4_1", rows).zeros == np.sum(packed & 15 == 7) + np.sum(packed >> 4 == 7) > 0


@pytest.mark.parametrize("kind", ["q4_k", "q8_0"])
def test_more_non_finite_blocks_than_are_decoded_at_a_time(kind):
    rows = blocks(kind, 2**18).copy()
    rows[::2, :2] = 0x00, 0x7C
    figures = assert_as_decoded(kind, rows)
    assert figures.nan + figures.inf == 2**17


def test_a_small_spread_around_a_large_offset_keeps_its_digits():
    rows = blocks("q4_1", 2**12).copy()
    rows[:, :4] = np.array([2**-7, 60_000], "<f2").view(np.uint8)
    tensor = tensor_of("q4_1", rows)
    assert measure(tensor).std == pytest.approx(read_values(tensor, 2**12).std(dtype=float), rel=1e-9)


def test_one_scanner_for_many_types_and_many_scanners_at_once_agree():
    tensors = [tensor_of(kind, blocks(kind, 2**15)) for kind in PACKINGS]

    def measure_in_turn(_):
        with Reader() as reader:
            scanner = Scanner(reader)
            return [scanner.measure(tensor) for tensor in tensors]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(measure_in_turn, range(8))) == [[measure(tensor) for tensor in tensors]] * 8

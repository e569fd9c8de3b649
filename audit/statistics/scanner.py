"""Measures a tensor in one pass, block by block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import xxhash

from audit.statistics.blocks import add_finite, batches, borrowed_scratch, every_nth
from audit.statistics.channels import BATCH_BYTES, add_rows, row_width
from audit.statistics.figures import CHUNK, SAMPLE, Figures, Sums, sample_step
from audit.statistics.patterns import add_patterns
from audit.statistics.rows import figures_of_rows
from parsers.dtypes import DTYPES
from parsers.model import Tensor
from parsers.reading import (
    BLOCK_BYTES,
    Reader,
    decode,
    has_patterns,
    in_stored_order,
    is_readable,
    is_row_major,
)
from parsers.scratch import Scratch
from parsers.tensor import Channels, Unpack


def _digest(tensor: Tensor) -> xxhash.xxh3_128:
    key = tensor.encoding.key if tensor.encoding else b""
    return xxhash.xxh3_128(tensor.dtype.encode(errors="replace") + key)


def _is_small_and_plain(tensor: Tensor) -> bool:
    return (
        0 < tensor.count <= SAMPLE // 4
        and tensor.encoding is None
        and is_readable(tensor)
        and is_row_major(tensor)
        and DTYPES[tensor.dtype].kind != "complex"
    )


def _is_large_bytes(tensor: Tensor) -> bool:
    return tensor.dtype in ("int8", "uint8") and tensor.count > SAMPLE and is_row_major(tensor)


class Scanner:
    """Measures tensors one after another, reusing its buffers. `advance` hears of the bytes read."""

    def __init__(self, reader: Reader, advance: Callable[[int], None] = lambda _: None) -> None:
        self._reader = reader
        self._advance = advance
        self._wide = np.empty(CHUNK)
        self._ones = np.ones(CHUNK)
        self._scratch = Scratch()

    def measure_all(self, tensors: Iterable[Tensor]) -> dict[Tensor, Figures]:
        figures, alike = {}, defaultdict(list)
        for tensor in tensors:
            if _is_small_and_plain(tensor):
                alike[tensor.dtype, tensor.count].append(tensor)
            else:
                figures[tensor] = self.measure(tensor)
        with np.errstate(all="ignore"):
            for (_, count), group in alike.items():
                step = SAMPLE // count
                for start in range(0, len(group), step):
                    figures.update(self._by_rows(group[start : start + step]))
        return figures

    def _by_rows(self, tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Figures]]:
        blocks, fingerprints = [], []
        for tensor in tensors:
            block = next(self._reader.stored(tensor))[1].copy()
            digest = _digest(tensor)
            digest.update(block.data)
            blocks.append(block)
            fingerprints.append(digest.hexdigest())
        stored = np.concatenate(blocks)
        self._advance(stored.nbytes)
        rows = decode(tensors[0], stored, 0).astype(np.float64).reshape(len(tensors), -1)
        for index, figures in enumerate(figures_of_rows(rows, fingerprints)):
            if figures is None:
                sums = Sums()
                sums.add(rows[index], self._wide, self._ones)
                figures = sums.figures(rows[index], None, False, fingerprints[index])
            yield tensors[index], figures

    def measure(self, described: Tensor) -> Figures:
        encoding, digest = described.encoding, _digest(described)
        if not is_readable(described):
            if described.dtype != "string" or described.data is None:
                return Figures()
            data = described.data
            length = len(data) if isinstance(data, bytes) else sum(extent.length for extent in data)
            for raw in self._reader.raw(described, length):
                digest.update(raw.data)
            return Figures(fingerprint=digest.hexdigest())
        tensor = in_stored_order(described)
        if tensor is not described and not is_row_major(described):
            digest.update(repr(described.strides).encode())
        with np.errstate(all="ignore"):
            if encoding and encoding.block and encoding.unpack:
                return self._by_sub_blocks(tensor, encoding.block, encoding.unpack, digest)
            patterns = 2 ** DTYPES[tensor.dtype].bits if has_patterns(tensor) else 0
            if patterns and tensor.count >= patterns // 4 and not (encoding and encoding.positional):
                return self._by_patterns(tensor, digest)
            if encoding and encoding.channels and _is_large_bytes(tensor):
                channels = encoding.channels()
                if width := row_width(channels, tensor.dtype):
                    return self._by_channels(tensor, channels, width, digest)
            return self._by_values(tensor, digest)

    def _by_patterns(self, tensor: Tensor, digest: xxhash.xxh3_128) -> Figures:
        counts = np.zeros(2 ** DTYPES[tensor.dtype].bits, np.int64)
        # Each block also costs a pass over all the counts.
        for _, block in self._reader.stored(tensor, 2 * BLOCK_BYTES):
            digest.update(block.data)
            add_patterns(counts, block, self._scratch)
            self._advance(block.nbytes)
        present = np.flatnonzero(counts)
        values = decode(tensor, present, 0).astype(np.float64)
        sums = Sums()
        sums.add_counted(values, counts[present].astype(np.float64))
        return sums.figures(values, counts[present], False, digest.hexdigest())

    def _by_values(self, tensor: Tensor, digest: xxhash.xxh3_128) -> Figures:
        sums = Sums()
        step = sample_step(tensor.count)
        samples = []
        for start, block in self._reader.stored(tensor):
            digest.update(block.view(np.uint8).data)
            values = decode(tensor, block, start)
            sums.add(values, self._wide, self._ones)
            samples.append(values[-start % step :: step].copy())
            self._advance(block.nbytes)
        sample = np.concatenate(samples) if samples else np.empty(0)
        return sums.figures(sample, None, step > 1, digest.hexdigest())

    def _by_channels(
        self, tensor: Tensor, channels: Channels, width: int, digest: xxhash.xxh3_128
    ) -> Figures:
        sums, step, samples = Sums(), sample_step(tensor.count), []
        length = BATCH_BYTES // width * width
        for index, raw in enumerate(self._reader.raw(tensor, tensor.count, length)):
            digest.update(raw.data)
            rows = raw.view(tensor.dtype).reshape(-1, width)
            samples.append(add_rows(sums, rows, index * length, channels, step, self._scratch))
            self._advance(raw.nbytes)
        return sums.figures(np.concatenate(samples), None, step > 1, digest.hexdigest())

    def _by_sub_blocks(
        self, tensor: Tensor, block: tuple[int, int], unpack: Unpack, digest: xxhash.xxh3_128
    ) -> Figures:
        sums, step, samples = Sums(), sample_step(tensor.count), [np.empty(0, np.float32)]
        with borrowed_scratch() as scratch:
            for start, rows in batches(self._reader, tensor, block):
                digest.update(rows.data)
                blocks = unpack(rows, scratch)
                samples.append(every_nth(blocks, -start % step, step))
                for values in add_finite(sums, blocks, scratch):
                    sums.add(values, self._wide, self._ones)
                self._advance(rows.nbytes)
        return sums.figures(np.concatenate(samples), None, step > 1, digest.hexdigest())

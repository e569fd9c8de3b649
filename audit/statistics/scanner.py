"""Measures a tensor in one pass, block by block."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import xxhash

from audit.statistics.blocks import add_finite, batches, borrowed_scratch, every_nth
from audit.statistics.figures import CHUNK, Figures, Sums, sample_step
from parsers.dtypes import DTYPES
from parsers.model import Tensor
from parsers.reading import Reader, decode, has_patterns, in_stored_order, is_readable, is_row_major
from parsers.tensor import Unpack


class Scanner:
    """Measures tensors one after another, reusing its buffers. `advance` hears of the bytes read."""

    def __init__(self, reader: Reader, advance: Callable[[int], None] = lambda _: None) -> None:
        self._reader = reader
        self._advance = advance
        self._wide = np.empty(CHUNK)
        self._ones = np.ones(CHUNK)

    def measure(self, described: Tensor) -> Figures:
        encoding = described.encoding
        digest = xxhash.xxh3_128(
            described.dtype.encode(errors="replace") + (encoding.key if encoding else b"")
        )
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
                return self._by_patterns(tensor, patterns, digest)
            return self._by_values(tensor, digest)

    def _by_patterns(self, tensor: Tensor, patterns: int, digest: xxhash.xxh3_128) -> Figures:
        """For narrow types, how often each bit pattern occurs gives every figure exactly."""
        counts = np.zeros(patterns, np.int64)
        for _, block in self._reader.stored(tensor):
            digest.update(block.data)
            counts += np.bincount(block, minlength=patterns)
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

    def _by_sub_blocks(
        self, tensor: Tensor, block: tuple[int, int], unpack: Unpack, digest: xxhash.xxh3_128
    ) -> Figures:
        sums, step, samples = Sums(), sample_step(tensor.count), [np.empty(0, np.float32)]
        with borrowed_scratch() as scratch:
            for start, rows in batches(self._reader, tensor, block, scratch):
                digest.update(rows.data)
                blocks = unpack(rows, scratch)
                samples.append(every_nth(blocks, -start % step, step))
                for values in add_finite(sums, blocks, scratch):
                    sums.add(values, self._wide, self._ones)
                self._advance(rows.nbytes)
        return sums.figures(np.concatenate(samples), None, step > 1, digest.hexdigest())

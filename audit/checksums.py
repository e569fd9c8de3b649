"""Verifies the CRCs that containers declare."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from parsers.model import Checksum, Model
from parsers.problems import Problem, RuleId, first_few
from parsers.reading import Array


def compute(checksum: Checksum, chunks: Iterable[Array]) -> int:
    crc = checksum.castagnoli_from or 0
    if checksum.castagnoli_from is None:
        # Ten times as fast as the zlib that Python usually has.
        from zlib_ng import zlib_ng

        for chunk in chunks:
            crc = zlib_ng.crc32(chunk.data, crc)
    else:
        import google_crc32c

        for chunk in chunks:
            crc = google_crc32c.extend(crc, chunk)
    return crc


def _tensor_problem(checksum: Checksum, crc: int, node: str | None) -> Problem:
    name = checksum.record
    message = f"{name} has the CRC-32C {crc:08x}, but its index declares {checksum.crc32:08x}."
    hint = "Its bytes changed, or the index and the data are from different saves. Copy both again."
    return Problem(RuleId.CORRUPT, message, hint, checksum.file, checksum.extent.offset, node, name)


def _record_problem(checksum: Checksum, crc: int, model: Model) -> Problem:
    record = checksum.extent
    inside = range(record.offset, record.offset + record.length)
    held = (
        t for t in model.tensors if t.file == checksum.file and t.offset is not None and t.offset in inside
    )
    tensor = next(held, None)
    return Problem(
        RuleId.CORRUPT,
        f"The record {checksum.record}{f', which holds {tensor.name},' if tensor else ''} has the CRC-32 "
        f"{crc:08x}, but declares {checksum.crc32:08x}.",
        "Its bytes changed after the file was written, and the runtime may not notice. Copy it again.",
        file=checksum.file,
        offset=record.offset,
        node=tensor.node if tensor else None,
        tensor=tensor.name if tensor else None,
    )


def problems(model: Model, crcs: Mapping[Checksum, int]) -> list[Problem]:
    """Tensors that fail are one problem, since under the index of another save they all do."""
    failed = [(c, crcs[c]) for c in model.checksums if crcs.get(c, c.crc32) != c.crc32]
    nodes = {tensor.name: tensor.node for tensor in model.tensors} if failed else {}
    of_records = [_record_problem(c, crc, model) for c, crc in failed if c.castagnoli_from is None]
    of_tensors = [
        _tensor_problem(c, crc, nodes.get(c.record)) for c, crc in failed if c.castagnoli_from is not None
    ]
    return of_records + first_few(of_tensors, "tensor")

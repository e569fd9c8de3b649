"""How fast `weighbridge check` is on each of GGUF's block types."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.measuring import GIB, MIB, Row, at_most, check, model, reference

_TARGETS = ("q4_k", "q6_k", "q8_0")
_UNPACKED = "q1_0 q2_0 q4_0 q4_1 q5_0 q5_1 q8_1 q2_k q3_k q5_k q8_k iq4_nl iq4_xs tq2_0 mxfp4 nvfp4"
_DECODED = "iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq3_xxs iq3_s tq1_0"


def blocks() -> Iterator[Row]:
    """Smaller files keep the run short. In their ratios, start-up weighs more."""
    for kinds, size, limit, rounds in (
        (_TARGETS, GIB, 3, 5),
        (_UNPACKED.split(), 512 * MIB, None, 1),
        (_DECODED.split(), 64 * MIB, None, 1),
    ):
        for kind in kinds:
            work = f"`check`, {'1 GiB' if size == GIB else f'{size // MIB} MiB'} {kind.upper()} GGUF"
            with model("gguf", size, kind=kind) as path:
                yield at_most(work, check(path), "SHA-256", reference("sha256", path), limit, rounds)

"""How fast `weighbridge check` is on each of GGUF's block types."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.measuring import GIB, Row, at_most, check, model, reference

TARGETS = ("q4_k", "q6_k", "q8_0")
OTHERS = (
    *("q1_0", "q2_0", "q4_0", "q4_1", "q5_0", "q5_1", "q8_1", "q2_k", "q3_k", "q5_k", "q8_k"),
    *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"),
    *("tq1_0", "tq2_0", "mxfp4", "nvfp4"),
)


def blocks() -> Iterator[Row]:
    """The types with no target get one round on a smaller file, which keeps the run short."""
    for kinds, size, label, limit, rounds in (
        (TARGETS, GIB, "1 GiB", 3, 5),
        (OTHERS, GIB // 2, "512 MiB", None, 1),
    ):
        for kind in kinds:
            with model("gguf", size, kind=kind) as path:
                work = f"`check`, {label} {kind.upper()} GGUF"
                yield at_most(work, check(path), "SHA-256", reference("sha256", path), limit, rounds)

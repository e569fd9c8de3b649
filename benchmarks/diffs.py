"""How fast `weighbridge diff` is, beside checking both models one after the other."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from unittest import mock

from benchmarks.measuring import MIB, WEIGHBRIDGE, Command, Row, check, model, run, side_by_side

_MOST_BYTES = 300 * MIB
_MATRICES = {"float32": 64, "bfloat16": 128, "float16": 128}
"""In 1 GiB."""
_BY_VALUES = {
    "float32": [
        ("a fine-tune", {"tuned": True}, 2),
        ("a copy", {}, 2),
        ("a fine-tune with new names", {"tuned": True, "renamed": True}, 2),
        ("its bfloat16 cast", {"dtype": "bfloat16"}, 2),
        ("its float16 cast", {"dtype": "float16"}, 2),
    ],
    "bfloat16": [("a fine-tune", {"tuned": True}, 2)],
    "float16": [("a fine-tune", {"tuned": True}, 2), ("its Q8_0 GGUF", {"dtype": "q8_0"}, None)],
}
_BY_FIGURES = {
    "all changed": {"tuned": True},
    "all renamed and cast": {"renamed": True, "dtype": "bfloat16"},
    "all renamed and changed": {"renamed": True, "tuned": True},
}


def _diff(*arguments: str | Path) -> Command:
    return [WEIGHBRIDGE, "diff", *arguments, "--format", "json"]


def _row(
    work: str, ours: Command, files: tuple[Path, Path], limit: float | None, most_bytes: int | None = None
) -> Row:
    both = ["sh", "-c", " && ".join(shlex.join(map(str, check(path))) for path in files)]
    cost, other = side_by_side(ours, both, rounds=3)
    ratio, target, met = cost.seconds / other.seconds, "", None
    if limit:
        target = f"at most {limit}" + (f", under {most_bytes // MIB} MiB" if most_bytes else "")
        met = ratio <= limit and (not most_bytes or cost.peak_bytes < most_bytes)
    memory = f", {cost.peak_bytes / MIB:,.0f} MiB" if most_bytes else ""
    return Row(
        work,
        f"{cost.seconds:.3g} s{memory}",
        f"checking both: {other.seconds:.3g} s",
        f"{ratio:.2f} times",
        target,
        met,
    )


def diff_values() -> Iterator[Row]:
    for dtype, others in _BY_VALUES.items():
        with model("versions", _MATRICES[dtype], dtype=dtype) as old:
            for name, options, limit in others:
                with model("versions", _MATRICES[dtype], **{"dtype": dtype} | options) as new:
                    work = f"`diff` by values, 1 GiB of {dtype} and {name}"
                    yield _row(work, _diff(old.parent, new.parent), (old, new), limit, _MOST_BYTES)


def diff_graphs() -> Iterator[Row]:
    with model("onnx_nodes", 100_000) as old, model("onnx_nodes", 100_000, tuned=True) as new:
        yield _row("`diff` by values, ONNX of 100,000 nodes", _diff(old.parent, new.parent), (old, new), None)


def _small_tensors(**options: object) -> AbstractContextManager[Path]:
    return model("versions", 10_000, width=16, **options)


def diff_figures() -> Iterator[Row]:
    """The command, and the server that it asks."""
    # Children inherit our peak memory, so the service's modules are not loaded for the rows above.
    from benchmarks.installations import installation
    from tests.servers import ADMIN_TOKEN

    def upload(path: Path, version: str) -> str:
        run([WEIGHBRIDGE, "upload", path.parent, "--model", "m", "--version", version, "--format", "json"])
        return f"m@{version}"

    with (
        installation("SQLite") as service,
        mock.patch.dict(os.environ, WEIGHBRIDGE_URL=service.url, WEIGHBRIDGE_TOKEN=ADMIN_TOKEN),
        _small_tensors() as old,
    ):
        first = upload(old, "0")
        for number, (name, options) in enumerate(_BY_FIGURES.items(), 1):
            with _small_tensors(**options) as new:
                command = _diff(first, upload(new, str(number)), "--figures")
                yield _row(
                    f"`diff --figures`, two versions of 10,000 tensors, {name}", command, (old, new), 0.5
                )

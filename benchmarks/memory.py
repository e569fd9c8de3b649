"""How much memory `weighbridge check` needs."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.measuring import GIB, MIB, Row, check, model, run

_MEMORY = 250 * MIB


def memory() -> Iterator[Row]:
    for one_tensor, layout in ((False, "16 MiB tensors"), (True, "one tensor")):
        costs = []
        for size in (10 * GIB, GIB):
            with model("safetensors", size, one_tensor=one_tensor) as path:
                costs.append(run(check(path)))
        large, small = costs
        growth = large.peak_bytes / small.peak_bytes
        met = large.peak_bytes < _MEMORY and growth < 1.2
        result = f"{growth:.2f} times the memory"
        yield Row(
            f"`check`, 10 GiB in {layout}", str(large), f"1 GiB: {small}", result, "under 250 MiB, flat", met
        )

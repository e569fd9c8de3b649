"""Which releases refuse a need of an ONNX or ORT file.

| Kind | Fields |
|---|---|
| `ir` | The IR version |
| `import` | A domain, its opset, and whether any node uses it |
| `node` | Those of `NodeNeed` |
| `ort-file` | The type of a weight in an ORT file |
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from parsers.runtimes import Refusal
from parsers.runtimes.facts import failures
from parsers.runtimes.ort import nodes, table


def _ir_refusals(version: int) -> Iterator[tuple[str, Refusal]]:
    for release in table.releases():
        if version > (limit := table.max_ir_version(release)):
            fix = (
                f"Set the model's ir_version to {limit} and save it again, unless it uses a newer data type."
            )
            yield release, Refusal(f"IR version {version}", fix)


@lru_cache(maxsize=256)
def _import_refusals(domain: str, opset: int, used: bool) -> tuple[tuple[str, Refusal], ...]:
    found = []
    for release in table.releases():
        limit = table.max_opset(domain, release)
        if limit is not None and opset > limit:
            fix = f"Export the model with {f'{domain} ' if domain else ''}opset {limit} or lower."
            if not used:
                fix = f"No node uses that domain, so remove it from opset_import, or lower it to {limit}."
            found.append((release, Refusal(f"{domain or 'ONNX'} opset {opset}", fix)))
    return tuple(found)


class _Profile:
    def releases(self) -> Sequence[str]:
        return table.releases()

    def refusals(self, facts: tuple[Any, ...]) -> Iterable[tuple[str, Refusal]]:
        match facts:
            case ("ir", version):
                return _ir_refusals(version)
            case ("import", domain, opset, used):
                return _import_refusals(domain, opset, used)
            case ("ort-file", type_):
                fix = "Ship the ONNX file instead, or quantise the model to int8."
                refusal = Refusal(f"A weight of {type_} in an ORT file", fix)
                return failures(table.TABLE, f"ort-file {type_}", refusal)
            case ("node", *fields):
                node = nodes.NodeNeed(*fields)
                return (*_import_refusals(node.domain, node.opset, True), *nodes.refusals(node))
        return ()


PROFILE = _Profile()

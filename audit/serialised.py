"""An analysis as JSON, which is written once in the sandbox and stored as it arrives."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self, cast

from audit.parts import is_bundle, join
from audit.report import Analysis

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def storable(value: Any) -> Any:
    """With NUL and lone surrogates spelt out, since databases and UTF-8 refuse them."""
    if isinstance(value, str):
        return _UNSTORABLE.sub(lambda match: ascii(match[0])[1:-1], value)
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    return [storable(item) for item in value] if isinstance(value, list) else value


def _may_be_unstorable(text: str) -> bool:
    return "\\u0000" in text or "\\ud" in text


def checked(analysis: Analysis) -> Analysis:
    """For an analysis that stays in this process: fit for JSON, as if it had been serialised."""
    # Writing out the numbers of many tensors is slow, so only their text is written.
    values = chain.from_iterable(tensor.values() for tensor in analysis["tensors"])
    suspect = [v for v in values if isinstance(v, str) or (isinstance(v, float) and not math.isfinite(v))]
    text = _ENCODER.encode({**analysis, "tensors": suspect})
    return cast(Analysis, storable(analysis)) if _may_be_unstorable(text) else analysis


def _json(value: object) -> str:
    text = _ENCODER.encode(value)
    return _ENCODER.encode(storable(value)) if _may_be_unstorable(text) else text


@dataclass(frozen=True, slots=True)
class SerialisedAnalysis:
    """Each string is one line of JSON, and is stored apart from the others."""

    rest: str
    graphs: Sequence[str]
    """The stored graph and the runtime's, for each part in turn. An absent one is empty."""
    tensors: Sequence[str]

    @classmethod
    def of(cls, analysis: Analysis) -> Self:
        rest: dict[str, Any] = dict(analysis)
        graph, runtime_graph, tensors = map(rest.pop, ("graph", "runtime_graph", "tensors"))
        graphs = [_json(view) if view else "" for view in (graph, runtime_graph)]
        return cls(_json(rest), graphs, list(map(_json, tensors)))

    @classmethod
    def bundle(cls, parts: Sequence[Self], *, reusable: bool) -> Self:
        """Their graphs and tensors stay text, which takes a fraction of the memory."""
        whole = join(json.loads(part.rest) | {"tensors": []} for part in parts)
        return cls(
            cls.of({**whole, "reusable": reusable}).rest,
            [graph for part in parts for graph in part.graphs],
            [tensor for part in parts for tensor in part.tensors],
        )

    def to_bytes(self) -> bytes:
        return "\n".join((self.rest, str(len(self.graphs)), *self.graphs, *self.tensors)).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        rest, count, *lines = data.decode().split("\n")
        return cls(rest, lines[: int(count)], lines[int(count) :])

    def load(self, *, graphs: bool = False) -> Analysis:
        """Graphs are most of the text, and no verdict needs them. A bundle has none of its own."""
        analysis: Analysis = json.loads(self.rest)
        analysis["tensors"] = json.loads(f"[{','.join(self.tensors)}]")
        texts = self.graphs if graphs and not is_bundle(analysis) else ("", "")
        analysis["graph"], analysis["runtime_graph"] = (json.loads(text or "null") for text in texts)
        return analysis

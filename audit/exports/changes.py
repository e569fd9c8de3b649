"""A diff in words: one screen that leads with the answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from audit.diff import Change, Diff
from audit.diff.answer import answered, error_text, sentences, template_text
from audit.diff.companions import no_companions
from audit.diff.graphs.changes import NODE_STATUSES, NodeChange, NodeDifference
from audit.diff.result import PartChange
from audit.diff.weights import TensorChange
from audit.exports.markdown import escaped
from audit.exports.plain import printable
from audit.exports.text import Screen
from audit.interface import change_text
from audit.phrases import amount_text, size_text
from audit.report import MAIN_GRAPH, Finding

_TENSORS = 8
_LAYERS = 5
_OPERATORS = 6
_ROWS = 3
_LABEL = len("converted")


def _current(diff: Diff) -> Diff:
    """A server of an earlier release sends a diff by figures, without the later fields."""
    if "answer" in diff:
        return diff
    old: dict[str, Any] = dict(diff)
    later = {"basis": "figures", "error": None, "layers": [], "conversions": [], "unreadable": []}
    old["tensors"] = [
        {"error": None, "conversions": [], "unreadable": False, **row}
        | {"renamed": len({row["before"], row["after"]} - {None}) == 2}
        for row in old["tensors"]
    ]
    similar = old["lineage"]["relation"] == "same-weights" and old["counts"]["same"] < len(old["tensors"])
    old["lineage"] = (
        old["lineage"] | {"similar": similar} | ({"relation": "shared-tensors"} if similar else {})
    )
    return answered(cast(Diff, {**later, "graph": None, "scales": [], "parts": [], **no_companions(), **old}))


def _percent(share: float) -> str:
    """Never rounded up to all, nor down to none."""
    return "100%" if share == 1 else f"{min(max(share, 0.001), 0.999):.1%}"


def lineage_text(diff: Diff) -> str | None:
    """Nothing where the answer has said it all."""
    relation, before, after = diff["lineage"]["relation"], diff["lineage"]["before"], diff["lineage"]["after"]
    by_values = diff["basis"] == "values"
    if diff["lineage"]["similar"] and by_values:
        return "The weights are close, as after fine-tuning."
    if before is None or after is None or diff["unreadable"] or relation == "same-weights":
        return None
    if not before or not after:
        return "No weights in common." if by_values else "No figures agree. Quantisation can also cause that."
    lead = "Weights in common" if by_values else "Figures agree for"
    return f"{lead}: {_percent(before)} of the first model's elements, {_percent(after)} of the second's."


def _size(name: str, change: Change, spell: Callable[[int], str]) -> Iterator[str]:
    before, after = change["before"], change["after"]
    if before is not None and after is not None and before != after:
        growth = (
            f" ({(after - before) / before:+.1%})" if before and abs(after - before) * 2000 > before else ""
        )
        spell = spell if spell(before) != spell(after) else "{:,}".format
        yield f"{name} {spell(before)} to {spell(after)}{growth}"


def _arrow(before: str | None, after: str | None) -> str:
    return " -> ".join(dict.fromkeys(name for name in (before, after) if name is not None))


def _in_part(part: str | None, text: str) -> str:
    return f"{part}: {text}" if part else text


def state_of(change: TensorChange) -> str:
    """Its status, as people are told it."""
    return "unreadable" if change["unreadable"] else change["status"]


def conversion_text(change: TensorChange) -> str:
    return ", ".join(conversion["text"] for conversion in change["conversions"]) or change["note"] or ""


def tensor_text(change: TensorChange) -> str:
    details = [text] if (text := conversion_text(change)) else []
    if (error := change["error"]) and error["relative"]:
        details.append(f"error {error_text(error['relative'])}, max difference {error['max']:.2g}")
    elif change["status"] == "changed" and (moved := change["moved"]):
        details.append(f"mean {moved['mean']:+.3g}, std {moved['std']:+.3g}")
    names = _in_part(change.get("part"), _arrow(change["before"], change["after"]))
    return names + (f"  ({'; '.join(details)})" if details else "")


def _from_to(before: str | None, after: str | None) -> str:
    if before is None or after is None:
        return f"added ({after})" if before is None else f"removed (was {before})"
    return f"has other values ({after})" if before == after else f"{before} to {after}"


def difference_text(difference: NodeDifference) -> str:
    name, before, after = difference["name"], difference["before"], difference["after"]
    if difference["kind"] == "input" and before is not None and after is not None:
        return f"{name} is now {after}, was {before}"
    return f"{name} {_from_to(before, after)}"


def _node_text(status: str, node: NodeChange) -> str:
    inside = "" if node["graph"] == MAIN_GRAPH else f" in {node['graph']}"
    name = _in_part(node["part"], f"{node['after'] or node['before']} ({node['op']}){inside}")
    details = "; ".join(map(difference_text, node["differences"]))
    return f"{name}: {details}" if details else f"{name} {status}"


def _part_text(part: PartChange) -> str:
    return f"{_arrow(part['before'], part['after'])}: {part['answer'] or part['status']}"


def companion_texts(diff: Diff) -> Iterator[tuple[str, list[str]]]:
    """By kind."""
    if change := diff["architecture"]:
        yield "model", [f"Architecture {_from_to(change['before'], change['after'])}"]
    yield "template", [f"{template_text(template)}." for template in diff["chat_templates"]]
    yield (
        "setting",
        [f"{s['file']}: {s['key']} {_from_to(s['before'], s['after'])}" for s in diff["settings"]],
    )
    yield "scale", [f"{name} is in only one model" for name in diff["scales"]]
    yield "file", [f"{file['path']} {file['status']}" for file in diff["files"]]


def interface_texts(diff: Diff) -> list[str]:
    inner = [_in_part(part["after"], change_text(c)) for part in diff["parts"] for c in part["interface"]]
    return [*map(change_text, diff["interface"]), *inner]


def _finding_text(finding: Finding) -> str:
    return f"{finding['severity']} {finding['rule']}: {finding['message']}"


def _rows(diff: Diff, screen: Screen) -> Iterator[tuple[str, str]]:
    def folded(label: str, lines: Sequence[str], most: int, total: int = 0) -> Iterator[tuple[str, str]]:
        shown = lines[: screen.limit(most)]
        hidden = max(total, len(lines)) - len(shown)
        more = f"  ... and {hidden:,} more" if hidden else ""
        yield from ((label, line + (more if n == len(shown) else "")) for n, line in enumerate(shown, 1))

    def tensors(label: str, changes: Sequence[TensorChange], most: int) -> Iterator[tuple[str, str]]:
        return folded(label, list(map(tensor_text, changes[: screen.limit(most)])), most, len(changes))

    for label, findings, most in (
        ("new", diff["findings"]["new"], _ROWS),
        ("fixed", diff["findings"]["fixed"], 1),
    ):
        shown = [_finding_text(f) for f in findings if screen.everything or f["severity"] != "info"]
        yield from folded(label, shown, most)
    # The answer has those that narrowed.
    yield from (("runs on", change["text"]) for change in diff.get("runs_on", ()) if not change["narrowed"])
    parts = [part for part in diff["parts"] if screen.everything or part["status"] != "same"]
    yield from folded("part", list(map(_part_text, parts)), _LAYERS)
    errors = [
        (error_text(layer["error"]["relative"]), layer["layer"])
        for layer in diff["layers"][: screen.limit(_LAYERS)]
    ]
    width = max((len(error) for error, _ in errors), default=0)
    yield from folded(
        "layer", [f"{error:<{width}}  {name}" for error, name in errors], _LAYERS, len(diff["layers"])
    )
    yield from folded("ports", interface_texts(diff), _ROWS)
    if graph := diff["graph"]:
        nodes = [_node_text(status, node) for status in NODE_STATUSES for node in graph[status]]
        yield from folded("graph", nodes, _ROWS, sum(graph["counts"].values()))
        yield from [("graph", graph["skipped"])] if graph["skipped"] else ()
    for label, lines in companion_texts(diff):
        yield from folded(label, lines, _ROWS)
    sizes = [
        *_size("weights", diff["weight_bytes"], size_text),
        *_size("parameters", diff["parameters"], amount_text),
        *_size("nodes", diff["nodes"], amount_text),
        *_size("MACs", diff["macs"], amount_text),
    ]
    if sizes and not diff["unreadable"]:
        yield "size", ", ".join(sizes)
    if ops := [f"{op} {change:+,}" for op, change in diff["ops"].items()]:
        yield "ops", ", ".join(text for _, text in folded("", ops, _OPERATORS))
    if diff["counts"]["same"] < len(diff["tensors"]) and (relation := lineage_text(diff)):
        yield "lineage", relation
    room = _TENSORS // 2 if errors else _TENSORS
    for status in ("changed", "added", "removed", "converted"):
        found = [t for t in diff["tensors"] if state_of(t) == status]
        most = max(room // 2, 1)
        yield from tensors(status, found, most)
        room -= min(len(found), most)
    yield from tensors("renamed", [t for t in diff["tensors"] if t["status"] == "same" and t["renamed"]], 1)


def _clipped(text: str, width: int) -> str:
    """Long names differ at their ends, and a row ends in its figures, so the cut is near the start."""
    return text if len(text) <= width else f"{text[: width // 3]}...{text[-(width - width // 3 - 3) :]}"


def _clipped_sentence(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def as_text(diff: Diff, title: str, screen: Screen | None = None, failures: Sequence[str] = ()) -> str:
    diff, screen = _current(diff), screen or Screen()
    lines = list(screen.row("DIFF".ljust(_LABEL), f"{diff['answer']} ({title})", "strong", "strong"))
    for failure in failures:
        lines += screen.row("FAIL".ljust(_LABEL), failure, "fail")
    room = max(screen.width - _LABEL - 1, 30)
    for label, text in _rows(diff, screen):
        whole = screen.everything or label in ("size", "ops", "lineage", "part")
        clip = _clipped_sentence if label in ("new", "fixed") else _clipped
        row = text if whole else clip(printable(text), room)
        lines += screen.row(label.ljust(_LABEL), row, "error" if label == "new" else "faint")
    return "\n".join(lines) + "\n"


def as_markdown(diff: Diff, title: str, failures: Sequence[str] = ()) -> str:
    diff = _current(diff)
    first, *others = sentences(diff)
    rows = [("FAIL", failure) for failure in failures] + list(_rows(diff, Screen()))
    lines = [f"#### {escaped(first)} ({escaped(title)})", ""]
    lines += [escaped(". ".join(others) + "."), ""] if others else []
    return "\n".join([*lines, *(f"- **{label}** {escaped(text)}" for label, text in rows)]) + "\n"

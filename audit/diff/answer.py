"""The result of a diff in a few sentences, and whether anything differs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from audit.diff.graphs.changes import GraphDiff
from audit.diff.result import Diff, TemplateChange
from audit.diff.streamed import tally
from audit.diff.weights import Status
from parsers.phrases import clipped, count_of, listed

_CONVERSIONS = 3
_LAYERS = 3
_NAME_LENGTH = 120
_OTHERS: tuple[Status, ...] = ("added", "removed", "converted")


def error_text(relative: float) -> str:
    """As a percentage with two significant digits, and no exponent."""
    if not 1e-6 <= relative <= 1e4:
        return "over 1,000,000%" if relative > 1 else "under 0.0001%" if relative else "0%"
    return f"{Decimal(f'{100 * relative:.2g}'):,f}%"


def _counted(counts: dict[str, int], noun: str) -> str:
    """As in `2 nodes changed, 1 added`."""
    found = [(status, count) for status, count in counts.items() if count]
    return ", ".join(
        f"{f'{c:,}' if n else count_of(c, noun)} {status}" for n, (status, c) in enumerate(found)
    )


def graph_text(graph: GraphDiff) -> str:
    return _counted({str(status): count for status, count in graph["counts"].items()}, "node")


def template_text(change: TemplateChange) -> str:
    name = "" if change["name"] == "default" else f" {change['name']}"
    outcome = {"changed": "changed", "added": "was added", "removed": "was lost"}[change["status"]]
    return f"The chat template{name} {outcome}"


def unreadable_text(diff: Diff) -> str:
    if len(diff["unreadable"]) == 2:
        return "Neither model could be read in full"
    return f"The {'first' if diff['unreadable'] == ['before'] else 'second'} model could not be read in full"


def _changed(diff: Diff) -> int:
    """Without those that only could not be read."""
    return diff["counts"]["changed"] - tally(diff["tensors"])["unreadable"]


def _renamed(diff: Diff) -> int:
    """Within a graph, a tensor's name is only a link. Elsewhere it is the key that a loader asks for."""
    return 0 if diff["graph"] or diff["parts"] else tally(diff["tensors"])["renamed"]


def _count_text(diff: Diff) -> str:
    counts = diff["counts"]
    total = count_of(len(diff["tensors"]) - counts["removed"], "tensor")
    others = {str(status): counts[status] for status in _OTHERS}
    rest = [f"{count:,} {status}" for status, count in others.items() if count]
    if counts["changed"]:
        return ", ".join([f"{counts['changed']:,} of {total} changed", *rest])
    if counts["added"] or counts["removed"]:
        return _counted({**others, "unchanged": counts["same"]}, "tensor")
    unchanged = f"{counts['same']:,} of {total} unchanged"
    return ", ".join([unchanged, *rest])


def _by_figures(diff: Diff) -> Iterator[str]:
    counts = diff["counts"]
    if counts["same"] == len(diff["tensors"]):
        yield f"No tensor changed, of {counts['same']:,}"
        return
    if diff["lineage"]["similar"]:
        total = count_of(len(diff["tensors"]) - counts["removed"], "tensor")
        yield f"Similar weights: {counts['same'] + counts['converted']:,} of {total} agree in their figures"
    else:
        yield _count_text(diff)
    yield "Compared by figures only, not by values"


def _conversions(diff: Diff) -> list[str]:
    """As in `quantised to int8 and uint8`."""
    texts: dict[str, list[str]] = {}
    for conversion in diff["conversions"]:
        same_kind = texts.setdefault(conversion["id"], [])
        same_kind.append(conversion["text"].split()[-1] if same_kind else conversion["text"])
    return [" and ".join(filter(None, (", ".join(kind[:-1]), kind[-1]))) for kind in texts.values()]


def _besides(diff: Diff) -> Iterator[str]:
    """What differs between two models that have the same weights."""
    for status, side in (("removed", "first"), ("added", "second")):
        lone = (row["layer"] for row in diff["tensors"] if row["weight"] and row["status"] == status)
        if layers := [clipped(layer, _NAME_LENGTH) for layer in dict.fromkeys(lone)]:
            yield f"Only the {side} model has {listed(layers, _LAYERS)}"
    others = Counter[str](row["status"] for row in diff["tensors"] if not row["weight"])
    yield _counted({status: others[status] for status in ("changed", "added", "removed")}, "other tensor")


def _by_values(diff: Diff) -> Iterator[str]:
    counts = diff["counts"]
    unlike = Counter[str](row["status"] for row in diff["tensors"] if row["weight"])
    rest: list[str] = []
    if diff["lineage"]["relation"] == "same-weights" and not unlike["changed"]:
        yield ", ".join(["Same weights", *_conversions(diff)[:_CONVERSIONS]])
        rest += _besides(diff)
    elif any(unlike[status] for status in ("changed", "added", "removed")):
        yield f"Different weights: {_count_text(diff)}"
    else:
        yield _count_text(diff) if counts["same"] < len(diff["tensors"]) else "No tensor changed"
    if (error := diff["error"]) and diff["layers"]:
        worst, extent = next(iter(diff["layers"])), "in the worst part" if diff["parts"] else "overall"
        layer = f"{clipped(worst['layer'], _NAME_LENGTH)}, {error_text(worst['error']['relative'])}"
        yield f"Error {error_text(error['relative'])} {extent}; worst is {layer}"
    yield from rest


def _others(diff: Diff) -> Iterator[str]:
    parts = Counter(part["status"] for part in diff["parts"])
    yield _counted({status: parts[status] for status in ("changed", "added", "removed")}, "part")
    if renamed := _renamed(diff):
        yield f"{count_of(renamed, 'tensor')} renamed"
    if diff["scales"]:
        yield f"{count_of(len(diff['scales']), 'quantisation scale')} added or removed"
    if diff["graph"] and diff["graph"]["counts"]:
        yield f"The graph differs: {graph_text(diff['graph'])}"
    # A checkpoint has no ports, so those of its export are no news.
    if (diff["interface"] and None not in diff["nodes"].values()) or any(
        part["interface"] for part in diff["parts"]
    ):
        yield "The inputs or outputs changed"
    yield from (change["text"] for change in diff.get("runs_on", ()) if change["narrowed"])
    if change := diff["architecture"]:
        known = change["before"] and change["after"]
        yield "The architecture changed" if known else "Only one model names its architecture"
    if diff["settings"]:
        yield f"{count_of(len(diff['settings']), 'setting')} changed"
    yield from map(template_text, diff["chat_templates"][:1])
    explained = {setting["file"] for setting in diff["settings"]}
    files = Counter(str(file["status"]) for file in diff["files"] if file["path"] not in explained)
    yield _counted(dict(files), "companion file")


def sentences(diff: Diff) -> list[str]:
    """Without full stops. The first is about the weights."""
    if diff["unreadable"]:
        changed = _changed(diff)
        found = [unreadable_text(diff), f"{count_of(changed, 'tensor')} changed" if changed else ""]
    elif not diff["tensors"]:
        found = ["No weights to compare"]
    else:
        found = list(_by_values(diff) if diff["basis"] == "values" else _by_figures(diff))
    return [sentence for sentence in (*found, *_others(diff)) if sentence]


def differs(diff: Diff) -> bool | None:
    counts, graph = diff["counts"], diff["graph"]
    if diff["parts"]:
        found = any(part["status"] in ("changed", "added", "removed") for part in diff["parts"])
    else:
        found = any(counts[status] for status in ("added", "removed", "converted"))
        found = found or bool(_changed(diff) or diff["ops"]) or any(_others(diff))
    return True if found else None if diff["unreadable"] or (graph and graph["skipped"]) else False


def answered(diff: Diff) -> Diff:
    diff["answer"], diff["differs"] = ". ".join(sentences(diff)), differs(diff)
    return diff

"""Several models as one bundle: joins them, takes the bundle apart again, and pairs parts across versions."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, cast, get_args

from audit import runs_on
from audit.findings import empty_summary
from audit.report import BUNDLE, Analysis, Description, FileEntry, Part, Summary
from parsers.limits import MAX_SIZE

_Described = TypeVar("_Described", bound=Description)
_SHARDING = re.compile(r"-\d{5}-of-\d{5}(?=\.[^/]*$)|\.index\.json$")


FileRole = Literal["model", "auxiliary", "unread", "kept"]


class FileUse(NamedTuple):
    role: FileRole
    parts: list[str]


def is_bundle(model: Description) -> bool:
    return model["format"] == BUNDLE


def as_part(analysis: Analysis) -> Analysis:
    """A copy whose findings and tensors name their part."""
    entry = analysis["entry"] or ""
    return {
        **analysis,
        "findings": [{**f, "file": f["file"] or entry, "parts": [entry]} for f in analysis["findings"]],
        "unlisted": [{**batch, "part": entry} for batch in analysis.get("unlisted", ())],
        "tensors": [{**t, "file": t["file"] or entry, "part": entry} for t in analysis["tensors"]],
    }


def join(analyses: Iterable[Analysis]) -> Analysis:
    """The bundle of the models, without their graphs. One model stays as it is."""
    models = list(analyses)
    if len(models) == 1:
        return models[0]
    models = list(map(as_part, models))
    return Analysis(
        entry=None,
        format=BUNDLE,
        format_version=None,
        producer=None,
        metadata={},
        architecture=None,
        settings={},
        chat_templates={},
        parts=list(map(_part, models)),
        files=_all_files(models),
        summary=_total([model["summary"] for model in models]),
        tensors=[tensor for model in models for tensor in model["tensors"]],
        findings=[finding for model in models for finding in model["findings"]],
        unlisted=[batch for model in models for batch in model["unlisted"]],
        runs_on=runs_on.of_bundle(models),
        part_needs={model["entry"] or "": model.get("needs") for model in models},
        analyser=models[0]["analyser"],
        graph=None,
        runtime_graph=None,
    )


def _part(model: Analysis) -> Part:
    return Part(
        entry=model["entry"] or "",
        format=model["format"],
        format_version=model["format_version"],
        producer=model["producer"],
        metadata=model["metadata"],
        architecture=model.get("architecture"),
        settings=model.get("settings", {}),
        chat_templates=model.get("chat_templates", {}),
        files=model["files"],
        summary=model["summary"],
        runs_on=model.get("runs_on"),
    )


def _all_files(models: Sequence[Analysis]) -> list[FileEntry]:
    """A file is auxiliary only if no part has its graph or weights in it."""
    files: dict[str, FileEntry] = {}
    for file in (file for model in models for file in model["files"]):
        if file["path"] not in files or not file.get("auxiliary"):
            files[file["path"]] = file
    return list(files.values())


def _sum(amounts: Iterable[int | None]) -> int | None:
    known = [amount for amount in amounts if amount is not None]
    return min(sum(known), MAX_SIZE) if known else None


def _added(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for count in counts:
        total.update(count)
    return dict(total.most_common())


def _total(summaries: Sequence[Summary]) -> Summary:
    """Inputs, outputs and versions belong to one model, and stay with the parts."""
    total = empty_summary()
    total["nodes"] = _sum(summary["nodes"] for summary in summaries)
    total["parameters"] = _sum(summary["parameters"] for summary in summaries)
    total["weight_bytes"] = _sum(summary["weight_bytes"] for summary in summaries)
    costs = [summary["macs"] for summary in summaries]
    total["macs"] = None if None in costs else _sum(costs)
    total["ops"] = _added(summary["ops"] for summary in summaries)
    total["function_ops"] = _added(summary["function_ops"] for summary in summaries)
    return total


def split(model: _Described) -> dict[str, _Described]:
    """The analysis or report of each part, by its entry. What is no bundle is its own only part."""
    if not is_bundle(model):
        return {model["entry"] or "": model}
    whole: dict[str, Any] = {key: value for key, value in model.items() if key not in ("parts", "part_needs")}
    lists = [key for key in ("findings", "tensors", "unlisted") if key in whole]
    parts = {part["entry"]: {**whole, **part, **{key: [] for key in lists}} for part in model["parts"]}
    for entry, needs in cast(Analysis, model).get("part_needs", {}).items():
        parts[entry]["needs"] = needs
    for key in lists:
        for item in whole[key]:
            for entry in item["parts"] if key == "findings" else [item["part"]]:
                parts[entry][key].append(item)
    return cast(dict[str, _Described], parts)


def file_uses(model: Description) -> Mapping[str, FileUse]:
    """For any path of the upload, what the audit took it for, and in a bundle the parts that use it."""
    uses: dict[str, FileUse] = defaultdict(lambda: FileUse("kept", []))
    bundled = is_bundle(model)
    owners: Sequence[Part | Description] = model["parts"] if bundled else [model]
    for owner in owners:
        for file in owner["files"]:
            role: FileRole = (
                "auxiliary" if file.get("auxiliary") else "model" if owner["format"] else "unread"
            )
            before = uses[file["path"]]
            if bundled:
                before.parts.append(owner["entry"] or "")
            uses[file["path"]] = FileUse(min(role, before.role, key=get_args(FileRole).index), before.parts)
    return uses


def _unsharded(paths: Sequence[str]) -> list[str]:
    return [_SHARDING.sub("", path) for path in paths]


def _below_top(paths: Sequence[str]) -> list[str]:
    """Without the folder or archive that all are in, whose name often has the version in it."""
    top = posixpath.commonprefix([path.split("/")[:-1] for path in paths]) if paths else ()
    return ["/".join(path.split("/")[len(top) :]) for path in _unsharded(paths)]


def _names(paths: Sequence[str]) -> list[str]:
    return [posixpath.basename(path) for path in _unsharded(paths)]


def _unique(keys: Sequence[str], taken: Iterable[int]) -> dict[str, int]:
    free = set(range(len(keys))).difference(taken)
    counts = Counter(keys[position] for position in free)
    return {keys[position]: position for position in free if counts[keys[position]] == 1}


def pair(before: Sequence[str], after: Sequence[str]) -> list[int | None]:
    """For each entry of `after`, the position in `before` of the same part's earlier version, if any.

    Parts pair by path. Sharding and the name of a folder or archive around all parts make no difference. The
    only model of one side also pairs with the only file of its name, and two single models always pair.
    """
    if len(before) == len(after) == 1:
        return [0]
    by_path = {entry: position for position, entry in reversed(list(enumerate(before)))}
    partners = [by_path.get(entry) for entry in after]
    keys: list[Callable[[Sequence[str]], list[str]]] = [_unsharded, _below_top]
    for key in [*keys, _names] if 1 in (len(before), len(after)) else keys:
        old = _unique(key(before), (partner for partner in partners if partner is not None))
        new = _unique(key(after), (position for position, p in enumerate(partners) if p is not None))
        for name in old.keys() & new.keys():
            partners[new[name]] = old[name]
    return partners

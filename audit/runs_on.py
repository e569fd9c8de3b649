"""A report's `runs_on`: the releases of each runtime that load the model, and what keeps out the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from audit.baselines import read_error
from audit.phrases import mid_sentence
from audit.report import Analysis, Finding, NeedEntry, ReleaseRange, RunsOn
from audit.support import Support, runtimes_of, support_of
from audit.targets import first_text, last_text, range_text
from parsers.phrases import clipped
from parsers.problems import RuleId
from parsers.runtimes import RUNTIMES

MAX_REASONS = 5
_REASON_LENGTH = 160
_BAD_VALUES = (RuleId.NAN, RuleId.INF, RuleId.HOLE, RuleId.OUTLIER, RuleId.BAD_SCALE)
"""A runtime loads such a model. Whether it is broken is for a policy and its waivers to say."""


def _is_broken(model: Analysis) -> bool:
    auxiliary = {file["path"] for file in model["files"] if file.get("auxiliary")}
    return read_error(model) is not None or any(
        found["severity"] == "error" and found["rule"] not in _BAD_VALUES and found["file"] not in auxiliary
        for found in model["findings"]
    )


def _ranges(support: Support) -> Iterator[ReleaseRange]:
    def reasons(release: str) -> list[str]:
        obstacles = support.obstacles(release)[:MAX_REASONS]
        return [clipped(obstacle.refusal.subject, _REASON_LENGTH) for obstacle in obstacles]

    for shared, group in groupby(support.releases, reasons):
        releases = list(group)
        yield ReleaseRange(first=releases[0], last=releases[-1], loads=not shared, reasons=shared)


def _clauses(ranges: Sequence[ReleaseRange], releases: Sequence[str]) -> Iterator[str]:
    """For each stretch of releases that refuse the model, the reason at the edge of those that load it."""
    for loads, group in groupby(ranges, lambda span: span["loads"]):
        if loads:
            continue
        spans = list(group)
        if spans[0] is ranges[0]:
            yield f"{mid_sentence(spans[-1]['reasons'][0])} sets the bound"
        else:
            reason = spans[0]["reasons"][0]
            refusing = range_text(spans[0]["first"], spans[-1]["last"], releases)
            others = "" if all(reason in span["reasons"] for span in spans) else ", among other reasons,"
            yield f"{mid_sentence(reason)}{others} rules out {refusing}"


def _text(runtime: str, ranges: Sequence[ReleaseRange], releases: Sequence[str]) -> str:
    if not (loading := [span for span in ranges if span["loads"]]):
        newest, reason = last_text(releases[-1], releases), mid_sentence(ranges[-1]["reasons"][0])
        return f"no known release of {runtime}; {reason} rules out {newest}, the newest"
    spans = " and ".join(range_text(span["first"], span["last"], releases) for span in loading)
    if len(ranges) == 1:
        return f"{runtime} {spans}, which is every known release"
    unbounded = [f"nothing before {first_text(releases[0], releases)} is known"] if ranges[0]["loads"] else []
    return "; ".join([f"{runtime} {spans}", *_clauses(ranges, releases), *unbounded])


def summarised(support: Support) -> RunsOn:
    ranges = list(_ranges(support))
    loading = [position for position, span in enumerate(ranges) if span["loads"]]
    bound = loading[0] if loading else len(ranges)
    return RunsOn(
        runtime=support.runtime,
        oldest=ranges[loading[0]]["first"] if loading else None,
        newest=ranges[loading[-1]]["last"] if loading else None,
        reason=ranges[bound - 1]["reasons"][0] if bound else None,
        ranges=ranges,
        text=_text(support.runtime, ranges, support.releases),
    )


def of_model(model: Analysis) -> list[RunsOn] | None:
    runtimes, needs = runtimes_of(model["format"]), model.get("needs")
    if model["format"] is None or _is_broken(model) or (runtimes and needs is None):
        return None
    return [summarised(support_of(runtime, needs or ())) for runtime in runtimes]


def of_bundle(parts: Sequence[Analysis]) -> list[RunsOn] | None:
    """For each runtime, the releases that load all the parts that it reads."""
    needs: dict[str, list[NeedEntry]] = {}
    for part in parts:
        if (own := part.get("runs_on")) is None:
            return None
        for entry in own:
            needs.setdefault(entry["runtime"], []).extend(part.get("needs") or ())
    return [summarised(Support(runtime, needs[name])) for name, runtime in RUNTIMES.items() if name in needs]


def as_judged(runs_on: list[RunsOn] | None, findings: Iterable[Finding]) -> list[RunsOn] | None:
    """Nothing is claimed while bad values in the model are an error."""
    errors = (found["rule"] for found in findings if found["severity"] == "error" and not found["waived"])
    return None if runs_on and any(rule in _BAD_VALUES for rule in errors) else runs_on

"""`weighbridge check`: audits models on this machine."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from audit.baselines import read_error
from audit.exports import Subject
from audit.exports.plain import printable
from audit.report import Analysis, Report
from cli import options
from cli.output import Destinations, Outcome
from cli.sources.locations import LOCATION, Location

if TYPE_CHECKING:
    from audit.diff import Diff
    from audit.policy import Policy
    from parsers.model import Model


def _names_a_model(paths: Sequence[Location], found: Sequence[tuple[str, Analysis]]) -> bool:
    """Whether a model was picked by one of its own files, and not by a folder or an archive."""
    named = {path.as_posix() for path in paths}
    for folder, analysis in found:
        archives = {file["archive"] for file in analysis["files"]}
        own = (file["path"] for file in analysis["files"] if file["path"] not in archives)
        if any(posixpath.join(folder, path).removeprefix("./") in named for path in own):
            return True
    return False


def _diff(before: tuple[Model, Analysis], after: tuple[Model, Analysis], old: Report, new: Report) -> Diff:
    """With the findings of the reports. The rest is of the analyses, from which no policy hides damage."""
    from audit.diff.assembly import finding_changes
    from audit.diff.files import Opened
    from cli.compare import diff_opened

    changes = diff_opened(Opened.single(*before), Opened.single(*after))
    changes["findings"] = finding_changes(old, new)
    return changes


def check_models(
    paths: Sequence[Location],
    policy: Policy,
    baseline: Location | None,
    shapes: dict[str, tuple[int, ...]],
    allow_none: bool = False,
    exclude: Sequence[str] = (),
) -> Outcome:
    from audit.bundles import judge_absent
    from audit.judgement import judge
    from audit.parts import pair
    from cli import local

    exclude = (*policy.exclude, *exclude)
    with ExitStack() as keep:
        earlier = local.opened([baseline], shapes, keep, exclude=exclude) if baseline else ()
        released = [(model, analysis) for _, model, analysis in earlier if analysis["format"]]
        baselines = [analysis for _, analysis in released]
        if baseline and not baselines:
            raise options.NoVerdict(f"There is no model in the baseline {baseline}.")
        # Only a diff needs a model once it is analysed.
        current = local.opened(paths, shapes, keep, allow_none, exclude)
        read = [(folder, model if baseline else None, analysis) for folder, model, analysis in current]
        subjects, diffs, warnings = [], [], []
        found = [(folder, analysis) for folder, _, analysis in read]
        models = [analysis for _, analysis in found]
        partners = pair(*([model["entry"] or "" for model in side] for side in (baselines, models)))
        for (folder, model, analysis), partner in zip(read, partners, strict=True):
            before = None if partner is None else baselines[partner]
            if baseline and not before:
                warnings.append(f"The baseline has no model at {analysis['entry']}.")
            if before and (error := read_error(before)):
                warnings.append(
                    f"The baseline could not be read completely, so it is not used. {error['message']}"
                )
                before = None
            name = baseline.as_posix() if baseline and before else None
            subject = Subject(judge(analysis, policy, baseline=before, baseline_name=name), folder)
            subjects.append(subject)
            if before and model and partner is not None:
                reports = judge(before, policy, baseline=before), subject.report
                changes = _diff(released[partner], (model, analysis), *reports)
                diffs.append((changes, f"{subject.title} since {name}"))
    if baseline and not _names_a_model(paths, found):
        absent = judge_absent(baselines, models, policy, baseline_name=baseline.as_posix())
        subjects += [Subject(absent, found[0][0])] if absent else []
    return Outcome(subjects, diffs, [printable(warning) for warning in warnings])


@click.command()
@options.model_paths
@options.report_format
@options.output_files
@options.policy_file
@options.targets
@click.option(
    "--baseline",
    type=LOCATION,
    help="An earlier version, for the policy's size and interface rules and to show what changed.",
)
@options.input_shapes
@options.exclude
@click.option("--allow-none", is_flag=True, help="Pass if no file is a model or is named like one.")
@options.show_all
def check(
    paths: tuple[Location, ...],
    format_name: str | None,
    outputs: tuple[Path, ...],
    policy_path: Path | None,
    targets: tuple[str, ...],
    baseline: Location | None,
    shapes: dict[str, tuple[int, ...]],
    exclude: tuple[str, ...],
    allow_none: bool,
    show_all: bool,
) -> None:
    """Audit models on this machine, with no server.

    A path is a file (its companions are found beside it), a folder or an archive. It may also be
    hf://ORG/NAME[@REVISION][/PATH], s3://BUCKET/PREFIX or models:/NAME/VERSION.
    Exits 0 if all models pass, 1 if any fails or there is none, and 2 if there is no verdict.

    \b
    Examples:
      weighbridge check model.onnx
      weighbridge check model.onnx --target onnxruntime@1.17
      weighbridge check models/ --output report.sarif --output report.html
      weighbridge check hf://sentence-transformers/all-MiniLM-L6-v2
      weighbridge check new/net.param --baseline old/net.param --policy mobile.toml
    """
    from cli.verdict import require_pass

    destinations = Destinations.chosen(format_name, outputs, show_all)
    policy = options.read_policy(policy_path).with_targets(options.read_targets(targets))
    with options.system_errors():
        outcome = check_models(paths, policy, baseline, shapes, allow_none, exclude)
        destinations.send(outcome)
    require_pass(outcome.reports)

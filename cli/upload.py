"""`weighbridge upload`: sends models to a server, waits, and prints the report."""

from __future__ import annotations

import json
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from audit.exports import Subject
from audit.exports.plain import printable
from audit.repositories import repository_of_run, web_address
from cli import options
from cli.output import Destinations, Outcome, show
from cli.pipelines import current_repository, current_run
from cli.sources.locations import Location
from cli.status import ModelFailed

if TYPE_CHECKING:
    from audit.policy import Policy
    from audit.report import Report
    from audit.targets import Target
    from cli.client import Server
    from cli.selection import Selection
    from parsers.problems import Problem

_POLL_SECONDS = 25
"""Under the idle timeouts of common proxies."""
_NOT_UPLOADED = (
    "Nothing was uploaded: the service would pass what `check` fails, since it does not get ignored or "
    "hidden files, and is not told which files were named. To go on without a file, use `exclude`."
)


def _queue(server: Server, fields: dict[str, Any], hashes: Mapping[str, str]) -> dict[str, Any]:
    files = [{"path": path, "sha256": sha256} for path, sha256 in hashes.items()]
    headers = {"Idempotency-Key": str(uuid.uuid4()), "Content-Type": "application/json"}
    content = json.dumps(fields | {"files": files}).encode()
    audit: dict[str, Any] = server.json("POST", "audits", body=lambda: content, headers=headers)
    return audit


def read_policy(path: Path | None, targets: Sequence[str]) -> Policy:
    """Only the spelling of targets is checked here. The server may know other releases than this client."""
    policy = options.read_policy(path, known_targets=False)
    return policy.with_targets(options.read_targets(targets, known=False))


def _require_known(server: Server, targets: Sequence[Target]) -> None:
    """Before any file is sent."""
    asked = {"require": ",".join(dict.fromkeys(map(str, targets)))}
    if server.request("GET", "targets", params=asked, allow=404).status_code == 404:
        raise options.NoVerdict("The server is too old to take targets. Upgrade it, or use `check`.")


def judge_unseen(selection: Selection, policy: Policy) -> Outcome | None:
    """The failure, if what the service would not see fails. Else the selection gains it as warnings."""
    if not selection.unseen:
        return None
    from audit.analysis import analyse_model
    from audit.judgement import judge
    from parsers.model import Model

    by_file: dict[tuple[str, str | None], list[Problem]] = {}
    for folder, problem in selection.unseen:
        by_file.setdefault((folder, problem.file), []).append(problem)
    subjects = [
        Subject(
            {**judge(analyse_model(Model(None, (), problems=tuple(found))), policy), "entry": file}, folder
        )
        for (folder, file), found in by_file.items()
    ]
    if failed := [subject for subject in subjects if subject.report["verdict"] != "pass"]:
        return Outcome(failed, warnings=[_NOT_UPLOADED])
    selection.warnings.extend(f["message"] for s in subjects for f in s.report["findings"] if not f["waived"])
    return None


def _origin(given: Mapping[str, str | bool | None]) -> dict[str, Any]:
    fields: dict[str, Any] = asdict(current_run(os.environ))
    fields |= {name: value for name, value in given.items() if value not in (None, "")}
    repository = web_address(fields.pop("repository_url", None)) or current_repository(os.environ)
    # Sent only where the run's link does not tell it, since an older service refuses the field.
    if repository and repository != repository_of_run(fields["ci_url"]):
        fields["repository_url"] = repository
    return fields


def submit(
    server: Server,
    selection: Selection,
    policy: Policy,
    shapes: dict[str, tuple[int, ...]],
    given: Mapping[str, str | bool | None],
) -> dict[str, Any]:
    """Sends the files and queues their audit. Fields that are `given` override those of the CI run."""
    from cli.client import Refused
    from cli.sending import announce, send

    fields = _origin(given)
    fields |= {
        "entry": selection.entry,
        "policy": policy.text,
        "input_shape": [f"{name}={','.join(map(str, shape))}" for name, shape in shapes.items()],
    }
    if added := [str(target) for target in policy.targets if not target.in_policy]:
        fields["target"] = added
    if policy.targets:
        _require_known(server, policy.targets)
    announce(selection)
    hashes = send(selection, server)
    needed = {path: sha256 for path, sha256 in hashes.items() if path not in selection.optional}
    try:
        return _queue(server, fields, hashes)
    except Refused as refusal:
        if refusal.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE or needed in ({}, hashes):
            raise
        selection.warnings.append(f"Only what the models need is kept. {refusal.message}")
    return _queue(server, fields, needed)


def wait_for_verdict(server: Server, audit: dict[str, Any], timeout: float) -> dict[str, Any]:
    deadline = time.monotonic() + timeout
    while audit["status"] in ("queued", "running"):
        asked = time.monotonic()
        if asked >= deadline:
            raise options.NoVerdict(
                f"The audit is still {audit['status']} after {timeout:g} s: {audit['url']}"
            )
        wait = f"{min(deadline - asked, _POLL_SECONDS):.3f}"
        audit = server.json("GET", f"audits/{audit['id']}", params={"wait": wait})
        if audit["finished_at"] is None:
            # A busy server answers at once instead of waiting.
            time.sleep(max(min(asked + 1, deadline) - time.monotonic(), 0))
    if audit["status"] != "done":
        raise options.NoVerdict(f"The server could not finish the audit: {audit['error']} See {audit['url']}")
    return audit


def _unused_policy_warning(policy: Policy, pattern: str | None) -> str:
    reason = f"is under the policy for {pattern}" if pattern else "has a stored policy"
    return f"{policy.source} was not used, because the model {reason}."


def _foreseen_warning(server: Server, model: str, policy: Policy) -> str | None:
    """For an audit that has not been judged yet."""
    reply = server.request("GET", f"models/{model}/applied-policy", allow=404)
    if reply.is_success:
        applied = server.json_of(reply)
        return _unused_policy_warning(policy, applied["pattern"]) if applied["source"] == "stored" else None
    # A server of an earlier release has no such route, and no policies by pattern.
    is_stored = server.json("GET", f"models/{model}")["has_policy"]
    return _unused_policy_warning(policy, None) if is_stored else None


def fetch_outcome(
    server: Server, audit: dict[str, Any], folder: str, policy: Policy, timeout: float
) -> Outcome:
    from cli.diff_sides import since_baseline

    report: Report = server.json("GET", f"audits/{audit['id']}/report")
    found, warnings = since_baseline(server, audit, timeout)
    diffs = [(found, f"since {report['baseline']}")] if found else []
    if policy.text is not None and audit["policy_source"] == "stored":
        warnings.append(_unused_policy_warning(policy, audit.get("policy_pattern")))
    subject = Subject(report, folder, audit["model"], audit["version"], audit["url"])
    return Outcome([subject], diffs, warnings, printable(audit["url"]))


@click.command()
@options.model_paths
@click.option("--model", required=True, help="The model's name on the server. It is created on first use.")
@click.option("--version", help="Default: the model's next number.")
@click.option("--entry", metavar="PATH", help="Send only the model with this main file, and its companions.")
@options.report_format
@options.output_files
@options.policy_file
@options.targets
@options.input_shapes
@options.exclude
@click.option("--commit", help="The commit to record. Default: from the CI system.")
@click.option("--branch", help="The branch to record. Default: from the CI system.")
@click.option("--ci-url", help="A link to the CI run. Default: from the CI system.")
@click.option("--repository-url", help="The git repository, to link the commit. Default: from the CI system.")
@click.option(
    "--pull-request/--no-pull-request",
    default=None,
    help="A pull request never becomes the baseline. Default: from the CI system.",
)
@click.option(
    "--timeout",
    type=options.TIMEOUT,
    default=900,
    show_default=True,
    help="Seconds to wait for the verdict, and for a server that went down.",
)
@click.option("--no-wait", is_flag=True, help="Exit 0 once the server has stored the upload.")
@options.server_url
@options.show_all
def upload(
    paths: tuple[Location, ...],
    entry: str | None,
    format_name: str | None,
    outputs: tuple[Path, ...],
    policy_path: Path | None,
    targets: tuple[str, ...],
    shapes: dict[str, tuple[int, ...]],
    exclude: tuple[str, ...],
    timeout: float,
    no_wait: bool,
    url: str | None,
    show_all: bool,
    **given: str | bool | None,
) -> None:
    """Upload a model, wait, and print the report.

    Paths are as for `check`. Several models become one audit. From a folder, the other files beside the
    models are listed and sent too, unless they are hidden, excluded or ignored by git.
    Exits 0 on pass, 1 on fail, and 2 if there is no verdict.

    \b
    Examples:
      weighbridge upload net.param --model detector
      weighbridge upload export/ --model detector --version 2.1 --output report.sarif
    """
    from cli.client import Server
    from cli.selection import select_files
    from cli.sources.downloads import Downloads
    from cli.verdict import require_pass

    destinations = Destinations.chosen(format_name, outputs, show_all)
    if no_wait and (outputs or destinations.format_name not in ("text", "json")):
        raise click.UsageError("With --no-wait there is no report to write.")
    policy = read_policy(policy_path, targets)
    exclude = (*policy.exclude, *exclude)
    with Server(url, timeout) as server, options.system_errors():
        with Downloads(exclude) as downloads:
            selection = select_files(paths, entry, exclude, downloads)
            if failure := judge_unseen(selection, policy):
                destinations.send(failure)
                require_pass(failure.reports)
            audit = submit(server, selection, policy, shapes, given) if selection.files else None
        for warning in selection.warnings:
            click.echo(printable(f"Warning: {warning}"), err=True)
        if audit is None:
            click.echo("FAIL     There is no model, and there are no files to upload.", err=True)
            raise ModelFailed
        if no_wait:
            if policy.text is not None and (unused := _foreseen_warning(server, audit["model"], policy)):
                click.echo(printable(f"Warning: {unused}"), err=True)
            queued = json.dumps({"verdict": None, "reports": [], "audit": audit})
            show((queued if destinations.format_name == "json" else printable(audit["url"])) + "\n")
            return
        audit = wait_for_verdict(server, audit, timeout)
        outcome = fetch_outcome(server, audit, selection.folder, policy, timeout)
        destinations.send(outcome)
    require_pass(outcome.reports)

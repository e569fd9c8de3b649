"""The child process of the Python API: it runs one call within the sandbox's limits.

Its argument is a folder that holds request.json. It writes answer.json there, with `result` and `warnings`,
or with `error`. weighbridge/_child.py is the other end.
"""

import importlib
import json
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from audit.exports import changes
from audit.exports.plain import printable
from audit.exports.text import Screen
from audit.inputs import parse_input_shapes
from audit.limits import ResourceLimits
from audit.memory import is_out_of_memory, limit_memory
from audit.report import overall_verdict
from cli import options
from cli.check import check_models
from cli.compare import compare_models
from cli.main import describe_unexpected
from cli.options import NoVerdict
from cli.output import Outcome, file_formats, write_files
from cli.pull import FOLDER, pull_model
from cli.sources.locations import LOCATION, Location
from cli.upload import fetch_outcome, judge_unseen, read_policy, submit, wait_for_verdict
from cli.verdict import require_verdict
from parsers import exclusion

Answer = dict[str, object]
_SCREEN = Screen()


def _path(path: str, kind: click.Path = options.EXISTING_PATH) -> Path:
    return Path(os.fsdecode(kind.convert(path, None, None)))


def _policy_path(path: str | None) -> Path | None:
    return None if path is None else _path(path)


def _output_files(paths: Sequence[str]) -> dict[Path, str]:
    return file_formats(None, [_path(path, options.OUTPUT_FILE) for path in paths])


def _model_paths(paths: Sequence[str]) -> list[Location]:
    if not paths:
        raise NoVerdict("Give at least one path.")
    return [LOCATION.convert(path, None, None) for path in paths]


def _patterns(patterns: list[str]) -> list[str]:
    try:
        if patterns:
            exclusion.compiled(patterns)
    except ValueError as error:
        raise NoVerdict(f"exclude {error}") from None
    return patterns


def _shapes(texts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    try:
        return parse_input_shapes(texts)
    except ValueError as error:
        raise NoVerdict(str(error)) from None


def _answer(outcome: Outcome, files: dict[Path, str], **more: object) -> Answer:
    write_files(outcome, files)
    reports = outcome.reports
    require_verdict(reports)
    result = {"verdict": overall_verdict(reports), "reports": reports, "text": outcome.text(_SCREEN)}
    return {"result": result | more, "warnings": outcome.warnings}


def _check(
    paths: list[str],
    policy: str | None,
    baseline: str | None,
    shapes: list[str],
    outputs: list[str],
    allow_none: bool,
    targets: list[str],
    exclude: list[str],
) -> Answer:
    files = _output_files(outputs)
    outcome = check_models(
        _model_paths(paths),
        options.read_policy(_policy_path(policy)).with_targets(options.read_targets(targets)),
        None if baseline is None else LOCATION.convert(baseline, None, None),
        _shapes(shapes),
        allow_none,
        _patterns(exclude),
    )
    return _answer(outcome, files)


def _diff(before: str, after: str, shapes: list[str], url: str | None, **choices: Any) -> Answer:
    choices["exclude"] = _patterns(choices["exclude"])
    choices["timeout"] = options.TIMEOUT.convert(choices["timeout"], None, None)
    found = compare_models(
        before, after, _shapes(shapes), url or os.environ.get("WEIGHBRIDGE_URL"), **choices
    )
    text = changes.as_text(found.diff, found.title, _SCREEN, found.failures)
    return {"result": {**found.diff, "failures": found.failures, "text": text}, "warnings": found.warnings}


def _upload(
    paths: list[str],
    entry: str | None,
    policy: str | None,
    shapes: list[str],
    outputs: list[str],
    timeout: float,
    url: str | None,
    fields: dict[str, str | bool | None],
    targets: list[str],
    exclude: list[str],
) -> Answer:
    from cli.client import Server
    from cli.selection import select_files
    from cli.sources.downloads import Downloads

    files = _output_files(outputs)
    model_paths, input_shapes = _model_paths(paths), _shapes(shapes)
    rules = read_policy(_policy_path(policy), targets)
    timeout = options.TIMEOUT.convert(timeout, None, None)
    patterns = (*rules.exclude, *_patterns(exclude))
    with Server(url or os.environ.get("WEIGHBRIDGE_URL"), timeout) as server:
        with Downloads(patterns) as downloads:
            selection = select_files(model_paths, entry, patterns, downloads)
            if failure := judge_unseen(selection, rules):
                return _answer(failure, files)
            audit = submit(server, selection, rules, input_shapes, fields) if selection.files else None
        if audit is None:
            outcome = check_models(model_paths, rules, None, input_shapes, exclude=exclude)
            return _answer(outcome, files, verdict="fail")
        # From here on only the server works, and `timeout` bounds the wait.
        _limit_time(0)
        audit = wait_for_verdict(server, audit, timeout)
        outcome = fetch_outcome(server, audit, selection.folder, rules, timeout)
    outcome = replace(outcome, warnings=[*map(printable, selection.warnings), *outcome.warnings])
    names = {name: audit[name] for name in ("model", "version", "url")}
    return _answer(outcome, files, audit_id=audit["id"], **names)


def _pull(reference: str, folder: str, timeout: float, url: str | None) -> Answer:
    from cli.client import Server

    # No model is opened, and a download takes as long as it takes.
    _limit_time(0)
    timeout = options.TIMEOUT.convert(timeout, None, None)
    with Server(url or os.environ.get("WEIGHBRIDGE_URL"), timeout) as server:
        return {"result": asdict(pull_model(server, reference, _path(folder, FOLDER))), "warnings": []}


_CALLS: dict[str, Callable[..., Answer]] = {"check": _check, "diff": _diff, "upload": _upload, "pull": _pull}


def _read_limits() -> ResourceLimits:
    given = {name: os.environ.get(f"WEIGHBRIDGE_{name.upper()}") for name in ResourceLimits.model_fields}
    try:
        return ResourceLimits.model_validate({name: value for name, value in given.items() if value})
    except ValidationError as error:
        first = error.errors()[0]
        raise NoVerdict(f"WEIGHBRIDGE_{str(first['loc'][0]).upper()}: {first['msg']}") from None


def _limit_time(seconds: float) -> None:
    """The signal's default action ends the process even in native code. Zero lifts the limit."""
    if sys.platform != "win32":
        # A process inherits the signals that its parent ignores or blocks.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.setitimer(signal.ITIMER_REAL, seconds)


def _limit_download_buffers(memory_bytes: int) -> None:
    """Hugging Face's downloader sizes them by the machine's memory, and aborts if it cannot have them."""
    for name, share in (("SIZE", 8), ("PERFILE_SIZE", 16), ("LIMIT", 4)):
        os.environ[f"HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_{name}"] = str(int(memory_bytes) // share)


def _run(request: dict[str, Any]) -> str:
    limits = _read_limits()
    # As in the sandbox, the libraries load first. Their failures to allocate do not say what they are.
    importlib.import_module("cli.local")
    limit_memory(limits.audit_memory_bytes)
    _limit_download_buffers(limits.audit_memory_bytes)
    _limit_time(limits.audit_seconds)
    with options.system_errors():
        try:
            return json.dumps(_CALLS[request["call"]](**request["arguments"]), allow_nan=False)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
    raise NoVerdict(
        f"The call needed more memory than the limit of {limits.audit_memory_bytes:,} bytes. "
        "Raise WEIGHBRIDGE_AUDIT_MEMORY_BYTES to allow more."
    )


def _exit_with_caller(scratch: Path) -> None:
    """Standard input ends when the caller does, even if that was killed."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def main() -> None:
    scratch = Path(sys.argv[1])
    threading.Thread(target=_exit_with_caller, args=(scratch,), daemon=True).start()
    try:
        answer = _run(json.loads((scratch / "request.json").read_text()))
    except click.ClickException as error:
        answer = json.dumps({"error": error.message})
    except Exception as error:
        answer = json.dumps({"error": describe_unexpected(error)})
    (scratch / "answer.part").write_text(answer)
    (scratch / "answer.part").rename(scratch / "answer.json")


if __name__ == "__main__":
    main()

"""The functions of the Python API. Each mirrors the command of the same name."""

import os
from collections.abc import Iterable, Mapping, Sequence

from weighbridge._child import call
from weighbridge._diffs import Diff
from weighbridge._loading import load
from weighbridge._results import PullResult, Result, UploadResult

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
Patterns = str | Iterable[str]
Shapes = Mapping[str, Sequence[int]]


def _paths(*groups: Paths) -> list[str]:
    return [
        os.fsdecode(path)
        for group in groups
        for path in ([group] if isinstance(group, str | bytes | os.PathLike) else group)
    ]


def _texts(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(map(str, texts))


def _optional(path: StrPath | None) -> str | None:
    return None if path is None else os.fsdecode(path)


def _shapes(shapes: Shapes | None) -> list[str]:
    return [f"{name}={','.join(map(str, shape))}" for name, shape in (shapes or {}).items()]


def check(
    paths: Paths,
    *more_paths: StrPath,
    policy: StrPath | None = None,
    targets: str | Iterable[str] = (),
    baseline: StrPath | None = None,
    input_shapes: Shapes | None = None,
    output: Paths | None = None,
    allow_none: bool = False,
    exclude: Patterns = (),
) -> Result:
    """Audit models on this machine. No server is needed.

    Args:
        paths: A file, a folder or an archive, or several. A file's companions are found beside it.
            A `str` may also be an `hf://`, `s3://` or `models:/` address.
        policy: A policy file. By default, weighbridge.toml in the working folder, if there is one.
        targets: Runtimes that must load the models, such as `"onnxruntime@1.17"`. They add to the policy's.
        baseline: An earlier version, for the policy's growth and interface rules and to show what changed.
        input_shapes: Shapes for dynamic inputs, such as `{"image": (1, 3, 224, 224)}`.
        output: Report files to write. The extension gives the format, as in report.sarif.
        allow_none: Pass if no file is a model or is named like one.
        exclude: Files to leave out, by patterns as in .gitignore. They add to the policy's.

    Returns:
        The verdict, and a report for each model. A model that fails raises nothing.

    Raises:
        Error: There is no verdict: a path does not exist, the policy is invalid, or a limit was reached.
    """
    arguments = {
        "paths": _paths(paths, more_paths),
        "policy": _optional(policy),
        "targets": _texts(targets),
        "baseline": _optional(baseline),
        "shapes": _shapes(input_shapes),
        "outputs": _paths(output or ()),
        "allow_none": allow_none,
        "exclude": _paths(exclude),
    }
    return load(Result, call("check", arguments))


def diff(
    before: StrPath,
    after: StrPath,
    *,
    max_error: float | None = None,
    require_same: bool = False,
    exclude: str | Iterable[str] = (),
    timeout: float = 900,
    input_shapes: Shapes | None = None,
    url: str | None = None,
    token: str | None = None,
) -> Diff:
    """Compare two models, which may be of different formats.

    Args:
        before: A path, or `NAME@REF` on the server, where REF is a version, an alias or `latest`.
        after: Likewise.
        max_error: The diff does not pass if a weight has no partner, or a relative error above this.
        require_same: The diff does not pass if anything differs, as with `--exit-code`.
        exclude: Patterns of files to leave out.
        timeout: Seconds to wait for a server to compare two audits' values.
        input_shapes: Shapes for dynamic inputs, such as `{"image": (1, 3, 224, 224)}`.
        url: The server's address. By default, WEIGHBRIDGE_URL.
        token: An access token. By default, WEIGHBRIDGE_TOKEN.

    Raises:
        Error: A side has no model, the server refused, or a limit was reached. With `max_error` or
            `require_same`, also if the values could not be compared.
    """
    sides = {"before": os.fsdecode(before), "after": os.fsdecode(after)}
    choices = {
        "shapes": _shapes(input_shapes),
        "url": url,
        "max_error": None if max_error is None else float(max_error),
        "require_same": bool(require_same),
        "exclude": _texts(exclude),
        "timeout": timeout,
    }
    return load(Diff, call("diff", sides | choices, token))


def upload(
    paths: Paths,
    *more_paths: StrPath,
    model: str,
    version: str | None = None,
    entry: StrPath | None = None,
    policy: StrPath | None = None,
    targets: str | Iterable[str] = (),
    input_shapes: Shapes | None = None,
    output: Paths | None = None,
    exclude: Patterns = (),
    commit: str | None = None,
    branch: str | None = None,
    ci_url: str | None = None,
    repository_url: str | None = None,
    pull_request: bool | None = None,
    timeout: float = 900,
    url: str | None = None,
    token: str | None = None,
) -> UploadResult:
    """Send a model to a server and wait for its verdict. Only files that the server lacks are sent.

    Args:
        paths: As in `check`. Several models become one audit. From a folder, the other files beside the
            models are sent too, unless they are hidden, excluded or ignored by git.
        model: Its name on the server. The model is created on first use.
        version: By default, the model's next number.
        entry: The main file of one model, to send only that and its companions.
        policy: As in `check`. A policy that the server stores for the model takes its place.
        targets: As in `check`. They also add to a stored policy's.
        input_shapes: As in `check`.
        output: As in `check`.
        exclude: As in `check`.
        commit: By default, read from the CI system's variables, like the next four.
        branch: The branch that the model was built from.
        ci_url: A link to the run that built it.
        repository_url: The address of the repository, for a link to the commit.
        pull_request: A pull request never becomes the baseline.
        timeout: Seconds to wait for the verdict, and for a server that went down.
        url: The server's address. By default, WEIGHBRIDGE_URL.
        token: A token with the upload scope. By default, WEIGHBRIDGE_TOKEN.

    Returns:
        The verdict, the report and a link to the audit. A model that fails raises nothing.

    Raises:
        Error: There is no verdict: as in `check`, or the server refused or did not answer in time.
    """
    arguments = {
        "paths": _paths(paths, more_paths),
        "entry": _optional(entry),
        "targets": _texts(targets),
        "policy": _optional(policy),
        "shapes": _shapes(input_shapes),
        "outputs": _paths(output or ()),
        "exclude": _paths(exclude),
        "timeout": float(timeout),
        "url": url,
        "fields": {
            "model": model,
            "version": None if version is None else str(version),
            "commit": commit,
            "branch": branch,
            "ci_url": ci_url,
            "repository_url": repository_url,
            "pull_request": pull_request,
        },
    }
    return load(UploadResult, call("upload", arguments, token))


def pull(
    reference: str,
    folder: StrPath,
    *,
    timeout: float = 900,
    url: str | None = None,
    token: str | None = None,
) -> PullResult:
    """Download the files of a passing audit, and model.sig if it was promoted. Each hash is checked.

    Args:
        reference: `NAME@REF`, where REF is an alias, a version or `latest`.
        folder: A new or empty folder, or one that holds an earlier pull of the model. It changes only once
            all files are whole. An interrupted call resumes when it is repeated.
        timeout: Seconds to wait for a server that went down.
        url: The server's address. By default, WEIGHBRIDGE_URL.
        token: A token with the read scope. By default, WEIGHBRIDGE_TOKEN.

    Returns:
        The audit that `reference` stood for, and its files.

    Raises:
        Error: The audit did not pass, the folder has other files, or the download failed.
    """
    arguments = {"reference": reference, "folder": os.fsdecode(folder), "timeout": float(timeout), "url": url}
    return load(PullResult, call("pull", arguments, token))

"""Options that several commands take, and the error that ends a command with no verdict."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from audit.exports import FORMS
from audit.exports.plain import printable
from audit.inputs import parse_input_shapes
from cli.sources.locations import LOCATION
from cli.status import NO_VERDICT
from parsers import exclusion

if TYPE_CHECKING:
    from audit.policy import Policy
    from audit.targets import Target

_POLICY_FILE = Path("weighbridge.toml")
EXISTING_PATH = click.Path(exists=True, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
TIMEOUT = click.FloatRange(0, 10**7)


class NoVerdict(click.ClickException):
    exit_code = NO_VERDICT

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


@contextmanager
def system_errors() -> Iterator[None]:
    """An error of this machine, such as a full disk, says nothing about the model."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise NoVerdict(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from None
    except MemoryError:
        raise NoVerdict("Out of memory.") from None


def read_policy(path: Path | None, *, known_targets: bool = True) -> Policy:
    """The policy in the given file, else the one in the working folder, else the default."""
    from audit.policy import DEFAULT_POLICY, MAX_POLICY_BYTES, PolicyError, parse_policy

    if path is None and not _POLICY_FILE.is_file():
        return DEFAULT_POLICY
    path = path or _POLICY_FILE
    try:
        with system_errors(), path.open("rb") as stream:
            data = stream.read(MAX_POLICY_BYTES + 1)
            return parse_policy(data, printable(path.as_posix()), known_targets=known_targets)
    except PolicyError as error:
        raise NoVerdict(str(error)) from None


def read_targets(texts: Sequence[str], *, known: bool = True) -> tuple[Target, ...]:
    from audit.targets import parse_targets

    try:
        return parse_targets(texts, known=known)
    except ValueError as error:
        raise NoVerdict(str(error)) from None


def _parse_shapes(
    _context: click.Context, _option: click.Parameter, texts: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    try:
        return parse_input_shapes(texts)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _check_patterns(
    _context: click.Context, _option: click.Parameter, patterns: tuple[str, ...]
) -> tuple[str, ...]:
    try:
        if patterns:
            exclusion.compiled(patterns)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return patterns


model_paths = click.argument("paths", nargs=-1, required=True, type=LOCATION)
policy_file = click.option(
    "--policy",
    "policy_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"A policy file. Default: {_POLICY_FILE} in the working folder, if there is one.",
)
input_shapes = click.option(
    "--input-shape",
    "shapes",
    metavar="NAME=1,3,224,224",
    multiple=True,
    callback=_parse_shapes,
    help="Set the shape of a dynamic input. Can be repeated.",
)
exclude = click.option(
    "--exclude",
    metavar="GLOB",
    multiple=True,
    callback=_check_patterns,
    help="Leave out the files that match, as in .gitignore. Adds to the policy's `exclude`. Can be repeated.",
)
targets = click.option(
    "--target",
    "targets",
    metavar="NAME@VERSION",
    multiple=True,
    help="A runtime that must load the model, such as onnxruntime@1.17. Adds to the policy's `targets`. "
    "Can be repeated.",
)
report_format = click.option(
    "--format",
    "format_name",
    type=click.Choice(list(FORMS)),
    help="The format of the --output file, or of standard output if there is no file. Default: text.",
)
output_files = click.option(
    "--output",
    "-o",
    "outputs",
    multiple=True,
    type=OUTPUT_FILE,
    help="Also write the report to a file, in the format of its extension or of --format. Can be repeated.",
)
server_url = click.option(
    "--url",
    envvar="WEIGHBRIDGE_URL",
    show_envvar=True,
    help="The server's address. The token is read from WEIGHBRIDGE_TOKEN.",
)
show_all = click.option(
    "--all", "show_all", is_flag=True, help="Show every finding and row in the text output."
)

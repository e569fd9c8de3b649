"""The filters and functions with which templates format numbers, times and links."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from flask import Blueprint, request
from flask.blueprints import BlueprintSetupState
from markupsafe import Markup, escape

from audit.exports import FORMS, plain
from audit.exports.plain import label_of, printable
from audit.interface import type_text
from audit.phrases import amount_text, size_text
from audit.report import BUNDLE, Dims, Port, TensorEntry
from audit.rules.catalogue import RULES
from parsers.formats import FORMATS
from parsers.phrases import count_of
from service.dashboard import charts
from store.database.columns import now

blueprint = Blueprint("wording", __name__)

UNKNOWN = "\N{EN DASH}"
_EXPORTS = {
    "html": "HTML",
    "markdown": "Markdown",
    "text": "Text",
    "json": "JSON",
    "sarif": "SARIF",
    "junit": "JUnit",
    "cyclonedx": "CycloneDX",
}
_FORMAT_TITLES = {name: known.title for name, known in FORMATS.items()} | {BUNDLE: "Bundle"}
_SPANS = (("day", 86_400), ("hour", 3_600), ("minute", 60))


def dims(shape: Dims | None) -> str:
    if shape is None:
        return ""
    return "\N{MULTIPLICATION SIGN}".join("?" if size is None else str(size) for size in shape) or "scalar"


def typed(value: Port | TensorEntry) -> str:
    """`float32 [1, 3]`, as the reports write it."""
    shape = value["shape"]
    return type_text(Port(name="", dtype=value["dtype"], shape=None if shape is None else [*shape]))


def clipped(text: str, length: int) -> str:
    """Long names differ at their ends."""
    text = printable(text)
    return text if len(text) <= length else "\N{HORIZONTAL ELLIPSIS}" + text[1 - length :]


def breakable(name: str) -> Markup:
    """A name that wraps between its parts, rather than inside a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[/._])(?=[^\W_])", printable(name)))


def setting(value: object) -> str:
    """An attribute's value, with no quotes or brackets at the top."""
    if isinstance(value, list):
        items = (f"[{setting(item)}]" if isinstance(item, list) else setting(item) for item in value)
        return ", ".join(items) or "[]"
    return f"{value:.7g}" if isinstance(value, float) else printable(str(value))


def ago(time: datetime) -> str:
    seconds = int((now() - time).total_seconds())
    if not -60 < seconds < 30 * 86_400:
        return time.strftime("%Y-%m-%d")
    return next((f"{count_of(seconds // n, unit)} ago" for unit, n in _SPANS if seconds >= n), "just now")


def share(part: float, whole: float) -> str:
    """Never rounded up to all, nor down to none."""
    if not part or part == whole or not whole:
        return "100%" if part else "0%"
    return "<0.1%" if part / whole < 0.001 else f"{min(part / whole, 0.999):.1%}"


def growth(after: int | None, before: int | None) -> str:
    if after is None or not before or after == before:
        return ""
    return ("+" if after > before else "\N{MINUS SIGN}") + (
        f"{after / before - 1:,.0%}" if after >= 2 * before else share(abs(after - before), before)
    )


def prose(text: str) -> Markup:
    """Text in which backticks mark code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def web_link(url: str | None) -> str | None:
    return url if url and re.match(r"https?://", url, re.IGNORECASE) else None


def here(**changes: object) -> str:
    """This page with some of its query changed. None removes a field."""
    query = request.args.to_dict() | changes
    kept = {name: value for name, value in query.items() if value not in (None, "")}
    return f"?{urlencode(kept)}"


def _if_known(formatter: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda value: UNKNOWN if value is None else formatter(value)


def _model_suffixes() -> list[str]:
    """Of the files whose names can name a model in the upload dialog. JSON files are named for their role."""
    groups = (
        (*known.suffixes, *known.shared_suffixes, *known.weights_suffixes) for known in FORMATS.values()
    )
    others = (".pnnx", ".ggml", ".pkl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz")
    return sorted(set(others).union(*groups) - {".json"})


@blueprint.record_once
def _install(setup: BlueprintSetupState) -> None:
    environment = setup.app.jinja_env
    filters = (ago, clipped, dims, growth, breakable, printable, prose, setting, share, typed, web_link)
    environment.filters.update(
        {formatter.__name__: formatter for formatter in filters},
        amount=_if_known(amount_text),
        counted=count_of,
        figure=_if_known("{:.4g}".format),
        format_name=_if_known(lambda name: _FORMAT_TITLES.get(name, name)),
        label=label_of,
        number=_if_known("{:,}".format),
        size=_if_known(size_text),
    )
    environment.globals.update(here=here, charts=charts, plain=plain, RULES=RULES, UNKNOWN=UNKNOWN)
    environment.globals["MODEL_SUFFIXES"] = _model_suffixes()
    environment.globals["EXPORTS"] = [
        (name, _EXPORTS.get(name, name), form.suffix) for name, form in FORMS.items()
    ]

"""What a chat message says of an event, in no service's markup."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from audit.exports.plain import label_of, parts_tally, place_of, printable
from parsers.phrases import count_of
from store.database.tables.webhooks import PING

LINK_TEXT = "Open the audit"
_HEADLINES = {
    "weights.invalid_size": "Invalid weight size",
    "gate.failed": "Gate failed",
    "gate.recovered": "Gate recovered",
    "audit.completed": "Audit completed",
    "audit.errored": "Audit not finished",
}
_SHOWN_FINDINGS = 5
_QUOTE_LENGTH = 400
"""In UTF-16 units, as the services count. Discord's limit is the tightest, and seven quotes fit in it."""


class Quote(str):
    """Users' text, which must never be read as markup."""

    __slots__ = ()


Line = Sequence[str]


class Message(NamedTuple):
    headline: str
    subject: Line = ()
    """The rest of the first line."""
    lines: Sequence[Line] = ()
    url: str | None = None
    tone: Literal["good", "bad", "neutral"] = "neutral"


def message_of(event: Mapping[str, Any]) -> Message:
    if event["type"] == PING:
        return Message("Weighbridge can reach this channel.")
    data = event["data"]
    if event["type"] == "model.promoted":
        return _promotion(data)
    verdict = f", {data['verdict']}" if event["type"] == "audit.completed" else ""
    subject = [": ", _quote(f"{data['model']}@{data['version']}")]
    if data["branch"]:
        subject += [" on ", _quote(data["branch"])]
    if data["pull_request"]:
        subject.append(" (pull request)")
    good = data["verdict"] == "pass" and event["type"] != "weights.invalid_size"
    headline = _HEADLINES[event["type"]] + verdict
    return Message(headline, subject, list(_lines(data)), data["url"], "good" if good else "bad")


def _promotion(data: Mapping[str, Any]) -> Message:
    subject = [": ", _quote(f"{data['model']}@{data['alias']}"), " is now version ", _quote(data["version"])]
    lines = [["By ", _quote(data["actor"])]]
    if data["previous_version"] is not None:
        lines.append(["It was version ", _quote(data["previous_version"])])
    if data["rollback"]:
        return Message("Rolled back", subject, lines, data["url"])
    return Message("Promoted", subject, lines, data["url"], "good")


def _lines(data: Mapping[str, Any]) -> Iterator[Line]:
    if data["error"]:
        yield [_quote(data["error"])]
    if total := data.get("parts_total"):
        failed = [part["entry"] for part in data["parts"] if part["verdict"] == "fail"]
        names = [": ", _quote(", ".join(failed))] if failed else []
        yield [parts_tally(data["parts_failed"], total).capitalize(), *names]
    shown = data["findings"][:_SHOWN_FINDINGS]
    for finding in shown:
        account = ": ".join(filter(None, (place_of(finding), finding["message"])))
        yield [f"• {label_of(finding)} {finding['rule']} ", _quote(account)]
    if more := data["findings_total"] - len(shown):
        yield [f"and {count_of(more, 'more finding')}"]


def _quote(text: str) -> Quote:
    text = printable(text)
    kept = text.encode("utf-16-le")[: 2 * _QUOTE_LENGTH].decode("utf-16-le", "ignore")
    return Quote(text if kept == text else f"{kept}…")


def with_code_spans(line: Line, escape: Callable[[str], str] = str) -> str:
    """Each quote in a code span that it cannot end, which rules out other markup."""
    return "".join(
        "`" + escape(piece.replace("`", "'")) + "`" if isinstance(piece, Quote) else piece for piece in line
    )

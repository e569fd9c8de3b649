"""Reads a text graph: a header, then one line for each layer."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from parsers.limits import MAX_NODES, require_within
from parsers.ncnn.items import (
    COMMENT_STARTS,
    BadItem,
    Comment,
    decoded,
    keyed_items,
    positional_items,
    quoted,
)
from parsers.ncnn.recognition import TEXT_MAGIC, wide_encoding
from parsers.ncnn.records import MAX_TEXT, Listing, Record
from parsers.phrases import count_of, same_problem
from parsers.problems import Cause, Diagnosis, Problem, RuleId
from parsers.upload import File

_LINE = re.compile(rb"([^\r\n]*)(\r\n|\r|\n|\Z)")
_COUNT = re.compile(rb"[-+]?\d{1,10}")
_START = re.compile(rb"\s*(\S+)\s+(\S+)\s+\+?(\d{1,7})\s+\+?(\d{1,7})(?!\S)")
_COMMENT = re.compile(rb"#|//|;")
_KEYED = re.compile(rb"[ \t]-?\d+=")
_TABBED = re.compile(rb"\S\t+-?\d+=")
_PLAIN_TEXT = "Save it as ASCII, or as UTF-8 without a byte order mark."
_TRUNCATED = Diagnosis(
    Cause.CUT_DOWNLOAD, "The file ends inside this line, so it is probably truncated. Copy it again."
)


class _Line(NamedTuple):
    number: int
    offset: int | None
    text: bytes
    ended: bool


@dataclass(slots=True)
class _BadLines:
    """Each kind is reported once, at its first line."""

    comments: list[_Line] = field(default_factory=list)
    unreadable: list[tuple[_Line, str, str | None]] = field(default_factory=list)
    """The line, what is wrong with it, and its layer."""


def read_text(file: File, data: bytes) -> Listing:
    listing, bad = Listing(file, "text"), _BadLines()
    lines = _lines(data, listing)
    header, rest = _header(lines, bad)
    if len(header) == 2 and header[0] != TEXT_MAGIC:
        if _KEYED.search(data):
            message = f"{file.path} lacks the first line {decoded(TEXT_MAGIC)}, so the runtime refuses it."
            listing.corrupt(message, 0, "Put that line back.")
        else:
            listing.form = "text-2017"
    elif header and (magic := header.pop(0)) != TEXT_MAGIC:
        listing.corrupt(f"{file.path} starts with {quoted(magic)}, not with {decoded(TEXT_MAGIC)}.", 0)
    counts = [int(count) for count in header] if len(header) == 2 else None
    if counts is None:
        listing.corrupt(f"The header of {file.path} lacks its two numbers, the layer and blob counts.", 0)
    broken = _read_layers(chain(rest, lines), counts[0] if counts else None, listing, bad)
    if counts and not broken:
        listing.check_counts(counts[0], counts[1], sum(len(record.outputs) for record in listing.records))
    elif not counts or len(listing.records) < counts[0]:
        listing.mark_gap(len(listing.records))
    _report(bad, listing)
    return listing


def _lines(data: bytes, listing: Listing) -> Iterator[_Line]:
    """The lines that hold anything. Offsets are unknown in a file that had to be transcoded."""
    path, start = listing.file.path, 0
    if codec := wide_encoding(data):
        listing.corrupt(f"{path} is saved as UTF-16, which the ncnn runtime refuses.", 0, _PLAIN_TEXT)
        data = data.decode(codec, errors="replace").encode()
    elif data.startswith(codecs.BOM_UTF8):
        listing.corrupt(
            f"{path} starts with a byte order mark, which the ncnn runtime refuses.", 0, _PLAIN_TEXT
        )
        start = len(codecs.BOM_UTF8)
    # A graph that was embedded in a program ends with the terminator of a C string.
    for number, line in enumerate(_LINE.finditer(data.rstrip(b"\0"), start), 1):
        if line[1].strip():
            yield _Line(number, None if codec else line.start(), line[1], bool(line[2]))


def _header(lines: Iterator[_Line], bad: _BadLines) -> tuple[list[bytes], list[_Line]]:
    """The numbers that open the file, and what was read beyond them."""
    numbers: list[bytes] = []
    for line in lines:
        text, *comment = _COMMENT.split(line.text, maxsplit=1)
        while len(numbers) < 3 and (words := text.split(maxsplit=1)) and _COUNT.fullmatch(words[0]):
            numbers.append(words[0])
            text = b"".join(words[1:])
        if text.strip():
            return numbers, [line._replace(text=line.text[line.text.index(text) :])]
        if comment:
            bad.comments.append(line)
        if len(numbers) == 3:
            break
    return numbers, []


def _read_layers(lines: Iterator[_Line], declared: int | None, listing: Listing, bad: _BadLines) -> bool:
    """Fills the listing. Returns whether a broken line already explains a wrong number of layers."""
    records, broken = listing.records, False
    while line := next(lines, None):
        require_within(len(records) + len(bad.unreadable) + len(bad.comments), MAX_NODES, "lines")
        beyond = declared is not None and 0 < declared <= len(records)
        comment = line.text.lstrip().startswith(COMMENT_STARTS)
        try:
            if comment and not beyond:
                bad.comments.append(line)
                continue
            if comment:
                raise BadItem
            # After an unreadable line the runtime has stopped, and no more look-ahead is spent.
            if not (beyond or bad.unreadable) and listing.form == "text" and not _is_whole(line.text):
                line, lines = _unwrapped(line, lines)
            record, items = _record(line)
        except BadItem as error:
            if beyond:
                listing.unread(count_of(1 + sum(1 for _ in lines), "line"), line.offset)
                break
            bad.unreadable.append((line, str(error), None))
            listing.mark_gap(len(records))
            broken = True
            continue
        records.append(record)
        _read_items(record, items, line, listing.form, bad)
        if not line.ended and declared is not None and len(records) < declared:
            # The file may have been truncated inside this line's last number.
            broken, record.damaged = broken or record.damaged, True
    return broken


def _words_needed(words: Sequence[bytes]) -> int:
    """A layer starts with its type, its name, two counts, and as many blobs as they say."""
    start = _START.match(b" ".join(words[:4]))
    return 4 + (int(start[3]) + int(start[4]) if start else 0)


def _is_whole(text: bytes) -> bool:
    words = text.split()
    return len(words) >= _words_needed(words)


def _unwrapped(line: _Line, lines: Iterator[_Line]) -> tuple[_Line, Iterator[_Line]]:
    """A layer that goes on over the next lines, if it then reads as one, and the lines that are left.

    The runtime takes any white space up to the last blob. The items must be on that blob's line.
    """
    taken: list[_Line] = []
    words = line.text.split()
    for following in islice(lines, MAX_NODES):
        taken.append(following)
        words += following.text.split()
        if len(words) >= _words_needed(words):
            joined = line._replace(
                text=b" ".join(part.text for part in (line, *taken)), ended=following.ended
            )
            with suppress(BadItem, Comment):
                list(keyed_items(_record(joined)[1].partition(b"\0")[0]))
                return joined, lines
            break
    return line, chain(taken, lines)


def _record(line: _Line) -> tuple[Record, bytes]:
    start = _START.match(line.text)
    if start is None:
        raise BadItem(f"reads {quoted(line.text.strip())}, not a type, a name, an input and an output count")
    inputs, outputs = int(start[3]), int(start[4])
    words = line.text[start.end() :].split(maxsplit=inputs + outputs)
    names, items = words[: inputs + outputs], b"".join(words[inputs + outputs :])
    if len(names) < inputs + outputs:
        raise BadItem(
            f"declares {count_of(inputs, 'input')} and {count_of(outputs, 'output')} "
            f"but names {count_of(len(names), 'blob')}"
        )
    if (longest := max(map(len, (start[1], start[2], *names)))) > MAX_TEXT:
        raise BadItem(f"has a name of {longest:,} characters, and {MAX_TEXT} are allowed")
    blobs = tuple(map(decoded, names))
    return Record(decoded(start[1]), decoded(start[2]), blobs[:inputs], blobs[inputs:], line.offset), items


def _read_items(record: Record, text: bytes, line: _Line, form: str, bad: _BadLines) -> None:
    text = text.partition(b"\0")[0]  # The runtime reads the items as a C string.
    try:
        if form == "text":
            record.has_tabs = b"\t" in text and bool(_TABBED.search(text))
            for number, value, is_bare in keyed_items(text):
                record.items[number] = value
                if is_bare and number not in record.bare_arrays:
                    record.bare_arrays += (number,)
        else:
            record.items.update(positional_items(record.op, text))
    except Comment:
        bad.comments.append(line)
    except BadItem as error:
        record.damaged = True
        bad.unreadable.append((line, str(error), record.name))


def _report(bad: _BadLines, listing: Listing) -> None:
    path = listing.file.path
    if bad.comments:
        line, others = bad.comments[0], len(bad.comments) - 1
        message = f"Line {line.number:,} of {path} holds a comment, which the ncnn runtime refuses."
        more = same_problem(others, "line")
        listing.corrupt(message + more, line.offset, "The format has no comments. Remove them.")
    if bad.unreadable:
        (line, error, layer), others = bad.unreadable[0], len(bad.unreadable) - 1
        message = f"Line {line.number:,} of {path} {error}. The runtime refuses the file."
        more = f" {count_of(others, 'later line')} cannot be read either." if others else ""
        problem = Problem(RuleId.CORRUPT, message + more, None, path, line.offset, layer)
        truncated = not line.ended and listing.first_gap is not None
        listing.problems.append(problem.explained(_TRUNCATED if truncated else None))

"""Finds the shard at fault in a group whose files do not add up to what its weights need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from parsers.impostors import DOWNLOAD_AGAIN, server_reply
from parsers.phrases import count_of
from parsers.tfjs.wording import listed
from parsers.upload import File

_CHUNK_BYTES = 2**20
_ROUND_SIZE = 1024


@dataclass(frozen=True, slots=True)
class Blame:
    shards: Sequence[int]
    """Those that may be at fault, in order. Nothing from the first of them on is known to be in its place."""
    evidence: str = ""
    hint: str | None = None


def replies(files: Sequence[File]) -> Blame | None:
    """Shards that are a web server's reply. TF.js ignores a response's status and loads it as weights."""
    found = {index: reply for index, file in enumerate(files) if (reply := server_reply(file.head))}
    if not found:
        return None
    first, *others = found
    evidence = f"{files[first].path} is {found[first]}, not weights."
    if others:
        evidence += f" The same holds for {listed([files[index].path for index in others])}."
    return Blame(list(found), evidence, f"The shard is {found[first]}. {DOWNLOAD_AGAIN}")


def blame(files: Sequence[File], surplus: int | None) -> Blame:
    """`surplus` is the bytes stored beyond those needed, or None where the need could not be worked out."""
    if found := replies(files):
        return found
    if empty := [index for index, file in enumerate(files) if file.size == 0 and (surplus or 0) <= 0]:
        return Blame(empty, f"{files[empty[0]].path} is empty.")
    if surplus and (found := _text_mode(files, surplus)):
        return found
    if len(files) <= 1:
        return Blame(range(len(files)))
    if surplus and len(by_size := _by_size([file.size for file in files], surplus)) == 1:
        file = files[by_size[0]]
        sizes = f"{count_of(file.size, 'byte')} where {file.size - surplus:,} would fit the other shards"
        return Blame(by_size, f"{file.path} has {sizes}.")
    return Blame(range(len(files)), "The files do not show which of them is at fault.")


def _by_size(sizes: Sequence[int], surplus: int) -> list[int]:
    """The shards that, mended alone, give a converter's layout: one size, and a last that is no larger."""
    *body, last = sizes
    counts = Counter(body)
    fitting: dict[int, int] = {}
    if len(counts) == 1 and 0 < last - surplus <= body[0]:
        fitting[len(body)] = body[0]
    for index, size in enumerate(body):
        if size - surplus >= last and counts[size - surplus] == len(body) - 1:
            fitting[index] = size - surplus
    if len(sizes) > 2:
        return sorted(fitting)
    # Of two shards nearly any sizes fit, so only a round shard size tells.
    return sorted(index for index, size in fitting.items() if size % _ROUND_SIZE == 0)


def _line_ends(file: File) -> tuple[int, int, int]:
    """The counts of CR, LF and CR LF."""
    returns = feeds = pairs = 0
    for offset in range(0, file.size, _CHUNK_BYTES):
        chunk = file.read(offset, _CHUNK_BYTES + 1)
        returns += chunk.count(b"\r", 0, _CHUNK_BYTES)
        feeds += chunk.count(b"\n", 0, _CHUNK_BYTES)
        pairs += chunk.count(b"\r\n")
    return returns, feeds, pairs


def _text_mode(files: Sequence[File], surplus: int) -> Blame | None:
    """In weights CR and LF are about equally common, and seldom side by side."""
    counts = dict(enumerate(map(_line_ends, files)))
    if surplus > 0:
        changed = {index: feeds for index, (_, feeds, pairs) in counts.items() if feeds == pairs > 0}
        fits = 0.9 * sum(changed.values()) <= surplus <= sum(changed.values())
        sign = "every line feed follows a carriage return"
    else:
        changed = {index: feeds for index, (returns, feeds, _) in counts.items() if feeds and not returns}
        total = sum(changed.values())
        fits = total >= 12 and total / 3 <= -surplus <= total * 3
        sign = "there are line feeds but not one carriage return"
    if not fits:
        return None
    hint = (
        "A text-mode transfer probably changed the line ends. Copy the shards again in binary mode; "
        "in Git, mark them `binary` in .gitattributes."
    )
    return Blame(list(changed), f"In {listed([files[index].path for index in changed])} {sign}.", hint)

"""Folds the nodes of a large graph into groups, by the prefixes of their names."""

from __future__ import annotations

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

FOLD_ABOVE = 300
MOST_UNFOLDED = 6000
"""The nodes of the largest graph that may be drawn whole."""
_WIDEST = 150
"""More parts than this in one group are gathered into runs."""
_RUN = 40
_DEEPEST = 12
_GROUP_BYTES, _PART_BYTES = 220, 40


@dataclass(frozen=True, slots=True)
class Group:
    title: str
    members: Sequence[int]
    """The positions of its nodes."""
    parts: Sequence[Group | int]

    @property
    def key(self) -> str:
        """No group has a single part, so a group within another is smaller."""
        return f"{self.members[0]}x{len(self.members)}"


def fold(names: Sequence[str], positions: Sequence[int]) -> Sequence[Group | int]:
    """The top level of the nodes at these positions. `names` has a name for every position."""
    if len(positions) <= FOLD_ABOVE:
        return list(positions)
    separator = max("/.", key=lambda sign: sum(sign in names[position] for position in positions))
    # A step of a name, unless it is the last.
    step = re.compile(f"[{separator}]*+[^{separator}]++(?=[{separator}]++[^{separator}])")
    return _parts(names, step, len(positions), positions)


def _parts(
    names: Sequence[str],
    step: re.Pattern[str],
    total: int,
    members: Sequence[int],
    prefix: str = "",
    depth: int = 1,
) -> Sequence[Group | int]:
    """The names of all `members` start with `prefix`."""
    by_step: dict[str, array[int]] = defaultdict(lambda: array("i"))
    firsts: list[str | int] = []
    for position in members:
        found = step.match(names[position], len(prefix)) if depth < _DEEPEST else None
        if not found or found[0] not in by_step:
            firsts.append(found[0] if found else position)
        if found:
            by_step[found[0]].append(position)
    parts: list[Group | int] = []
    for first in firsts:
        inner = [first] if isinstance(first, int) else by_step.pop(first)
        if len(inner) == 1:
            parts.append(inner[0])
            continue
        title = f"{prefix}{first}"
        within = _parts(names, step, total, inner, title, depth + 1)
        # A group that holds nearly everything would only cost a click.
        if len(inner) > 0.6 * total or len(inner) == len(members):
            parts += within
        else:
            # Most groups hold only nodes, and one array then does for both.
            parts.append(Group(title, inner, inner if within == list(inner) else within))
    return _in_runs(parts, names)


def _in_runs(parts: Sequence[Group | int], names: Sequence[str]) -> Sequence[Group | int]:
    def run_of(run: Sequence[Group | int]) -> Group | int:
        first, last = (names[p] if isinstance(p, int) else p.title for p in (run[0], run[-1]))
        members = array("i", (position for part in run for position in members_of(part)))
        title = f"{first.split(' to ')[0]} to {last.split(' to ')[-1]}"
        return Group(title, members, run) if len(run) > 1 else run[0]

    while len(parts) > _WIDEST:
        length = min(_RUN, math.isqrt(len(parts)))
        parts = [run_of(parts[start : start + length]) for start in range(0, len(parts), length)]
    return parts


def bytes_of(parts: Sequence[Group | int]) -> int:
    """About how much memory they take."""
    groups = (part for part in parts if isinstance(part, Group))
    inner = (_GROUP_BYTES + len(g.title) + 4 * len(g.members) + bytes_of(g.parts) for g in groups)
    return sum(inner) + (0 if isinstance(parts, array) else _PART_BYTES * len(parts))


def members_of(part: Group | int) -> Sequence[int]:
    return [part] if isinstance(part, int) else part.members


def groups_around(parts: Sequence[Group | int], position: int) -> Iterator[Group]:
    for part in parts:
        if isinstance(part, Group) and position in part.members:
            yield part
            yield from groups_around(part.parts, position)


def unfold(parts: Sequence[Group | int], keys: Container[str]) -> tuple[list[Group | int], list[Group]]:
    """What shows when the groups with these keys are open, and those groups."""
    shown: list[Group | int] = []
    opened = []
    for part in parts:
        if isinstance(part, Group) and part.key in keys:
            inner_shown, inner_opened = unfold(part.parts, keys)
            shown += inner_shown
            opened += [part, *inner_opened]
        else:
            shown.append(part)
    return shown, opened

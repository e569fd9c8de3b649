"""Lays out one graph with fast-sugiyama, as a program of its own: native code can only be killed.

It reads `[count, links]` as JSON, and writes `{"places", "bends"}`: the x and the row of each box, and of
each point that a link passes on its way.
"""

import json
import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from fast_sugiyama import from_edges

_SPACING = 200
# The library gives a passing link half of the spacing plus half of this.
_LINK_ALLOWANCE = -110
_LINK_REACH = 8
_MEMORY_BYTES = 2**30


def solve(count: int, links: Sequence[tuple[int, int]]) -> dict[str, object]:
    places: dict[int, tuple[float, int]] = {}
    bends = {}
    left = 0.0
    # The library numbers the bends from zero up, so boxes get negative numbers.
    edges = [(~source, ~target) for source, target in links]
    parts = (
        from_edges(edges, vertex_spacing=_SPACING, dummy_size=_LINK_ALLOWANCE, check_layout=False)
        if edges
        else []
    )
    for positions, _, _, steps in sorted(parts, key=lambda part: -len(part[0])):
        least, top = min(x for _, (x, _) in positions), max(y for _, (_, y) in positions)
        found = {int(n): (round(left + x - least), round((top - y) / _SPACING)) for n, (x, y) in positions}
        _keep_apart(found)
        places |= {~n: place for n, place in found.items() if n < 0}
        onward = {int(source): int(target) for source, target in steps or ()}
        for source, target in ((int(a), int(b)) for a, b in steps or () if int(a) < 0):
            way = []
            while target >= 0:
                way.append(found[target])
                target = onward[target]
            bends[~source, ~target] = way
        left = max(x for x, _ in found.values()) + _SPACING
    loose = [box for box in range(count) if box not in places]
    rows = max(int(len(loose) ** 0.5), 1)
    places |= {box: (left + n // rows * _SPACING, n % rows) for n, box in enumerate(loose)}
    return {"places": [places[box] for box in range(count)], "bends": [bends.get(link, []) for link in links]}


def _keep_apart(places: dict[int, tuple[int, int]]) -> None:
    """In a tangled graph the library at times puts neighbours on top of each other."""
    taken: dict[int, int] = {}
    for n, (x, row) in sorted(places.items(), key=lambda item: item[1]):
        reach = _SPACING // 2 if n < 0 else _LINK_REACH
        x = max(x, taken.get(row, x - reach) + reach)
        places[n], taken[row] = (x, row), x + reach


def main() -> None:
    cpu_seconds, wall_seconds = map(int, sys.argv[1:])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
    # macOS refuses this one.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    # It ends even if the service that waits for it is gone.
    signal.alarm(wall_seconds + 1)
    count, links = json.load(sys.stdin)
    json.dump(solve(count, [(source, target) for source, target in links]), sys.stdout)


if __name__ == "__main__":
    main()

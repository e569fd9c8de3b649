"""Finds nodes, inputs and outputs in all the graphs of a model."""

import heapq
from array import array

from service.dashboard.graphs.index import BREAK, GraphIndex, Link


def search(index: GraphIndex, text: str, most: int) -> tuple[list[Link], int]:
    """The closest matches, and how many there are in all.

    The same word comes first, then the same but for case, then a start, then any part. An own name comes
    before an operator or a tensor that is as close.
    """
    if BREAK in text:
        return [], 0
    wanted = text.casefold()
    exact, start = BREAK + text + BREAK, BREAK + wanted
    whole = start + BREAK
    by_closeness = [array("i") for _ in range(8)]
    for item, words in enumerate(index.words):
        if wanted in (folded := words.casefold()) and index.positions[item] >= 0:
            words, folded = BREAK + words + BREAK, BREAK + folded + BREAK
            tests = (
                *(words.startswith(exact), exact in words),
                *(folded.startswith(whole), whole in folded),
                *(folded.startswith(start), start in folded),
                *(folded.find(wanted) < folded.find(BREAK, 1), True),
            )
            by_closeness[tests.index(True)].append(item)
    closest: list[int] = []
    for items in by_closeness:
        closest += heapq.nsmallest(most - len(closest), items, key=index.order)
    return index.links(closest), sum(map(len, by_closeness))

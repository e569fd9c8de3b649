"""The order and the page of a table, as its URL states them."""

from collections.abc import Collection
from dataclasses import dataclass

from flask import request

_LAST_PAGE = 10**6


@dataclass(frozen=True, slots=True)
class Listing:
    order: str
    descending: bool
    page: int
    size: int

    @property
    def rows(self) -> slice:
        return slice((self.page - 1) * self.size, self.page * self.size)


def requested_listing(size: int, orders: Collection[str] = (), default: str = "") -> Listing:
    """`sort=-size` is by size, largest first. What makes no sense counts as absent."""
    sort = request.args.get("sort", "")
    if sort.removeprefix("-") not in orders:
        sort = default
    page = min(max(request.args.get("page", 1, type=int), 1), _LAST_PAGE)
    return Listing(sort.removeprefix("-"), sort.startswith("-"), page, size)


def requested_id(field: str) -> int | None:
    number = request.args.get(field, type=int)
    return number if number is not None and 0 <= number < 2**63 else None

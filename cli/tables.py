"""Plain tables for the commands that list things."""

from collections.abc import Iterable, Sequence

from audit.exports.plain import printable
from cli.output import show


def show_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None is shown as a dash."""
    lines = [titles, *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    show("".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines))

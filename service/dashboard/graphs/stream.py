"""Reads compact JSON one value at a time, and holds only a window of its text."""

import codecs
import json
from collections.abc import Iterable, Iterator
from typing import Any

_WINDOW = 2**15
_decode = json.JSONDecoder().raw_decode


class JsonStream:
    """The text has no space between its tokens."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = codecs.iterdecode(pieces, "utf-8")
        self._text, self._at, self._value_end, self._has_ended = "", 0, 0, False

    def _look_ahead(self, letters: int) -> None:
        if self._has_ended or len(self._text) - self._at >= letters:
            return
        pieces = [self._text[self._at :]]
        while letters > 0 and not self._has_ended:
            pieces.append(next(self._pieces, ""))
            letters -= len(pieces[-1])
            self._has_ended = not pieces[-1]
        self._text, self._at = "".join(pieces), 0

    def peek(self, letters: int = _WINDOW) -> Any:
        """The next value. One of more than `letters` may raise JSONDecodeError."""
        self._look_ahead(letters)
        value, self._value_end = _decode(self._text, self._at)
        return value

    def skip(self) -> None:
        """Past the value that `peek` has just given."""
        self._at = self._value_end

    def value(self) -> Any:
        """The next value, however long it is."""
        letters = _WINDOW
        while True:
            try:
                value = self.peek(letters)
            except json.JSONDecodeError:
                if self._has_ended:
                    raise
                letters *= 4
            else:
                self.skip()
                return value

    def _take(self, sign: str) -> bool:
        self._look_ahead(_WINDOW)
        is_next = self._text.startswith(sign, self._at)
        self._at += is_next
        return is_next

    def _expect(self, sign: str) -> None:
        if not self._take(sign):
            raise json.JSONDecodeError(f"Expecting {sign!r}", self._text, self._at)

    def items(self, brackets: str = "[]") -> Iterator[None]:
        """Stops before each item of a list, which the caller must then read."""
        self._expect(brackets[0])
        if not self._take(brackets[1]):
            yield
            while self._take(","):
                yield
            self._expect(brackets[1])

    def keys(self) -> Iterator[str]:
        """Stops before each value of an object, which the caller must then read."""
        for _ in self.items("{}"):
            key = self.value()
            self._expect(":")
            yield key

"""Reads a policy: the limits, rule severities and waivers by which a model is judged."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import partial
from typing import Any, NamedTuple

from audit.rules.catalogue import RULES
from audit.targets import Target, parse_targets
from audit.waivers import Waiver as Waiver
from parsers import exclusion

MAX_POLICY_BYTES = 256 * 1024
FLOAT_DTYPES = (
    *("float64", "float32", "float16", "bfloat16", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
)
_SIZE = re.compile(r"(\d[\d_]{0,24}(?:\.\d+)?)[\s\xa0]*(?:([kmgt])(i?))?b?", re.I | re.ASCII)
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    "cp1252",
)
MAX_KEY_PARTS = 8
MAX_TABLES = 10_000
"""Tables, lists and dots in keys. The shortest waivers that fill MAX_POLICY_BYTES make fewer."""
_TOKEN = re.compile(
    r"""
      "{3} (?: [^"\\] | \\. | "(?!"") )*+ "{0,5}
    | '{3} (?: [^'] | '(?!'') )*+ '{0,5}
    | " (?: [^"\\\n] | \\. )*+ "?
    | ' [^'\n]*+ '?
    | \# [^\n]*+
    | (?P<dot> \. )
    | (?P<table> (?: ^ [ \t]*+ \[ )? \[ | \{ )
    | (?P<end> [=,\n] )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
"""TOML's strings and comments, so that they are skipped, and the signs that make tables or end a key."""


class PolicyError(ValueError):
    """A policy is refused. The message names its source, and the line and key where they are known."""

    def __init__(self, source: str, reason: str, line: int | None = None, key: str | None = None) -> None:
        super().__init__(f"{source}{f', line {line}' if line else ''}: {f'{key}: ' if key else ''}{reason}")
        self.reason = reason
        self.line = line
        self.key = key


@dataclass(frozen=True, slots=True)
class Policy:
    source: str = "default"
    text: str | None = None
    fail_on: str = "error"
    max_bytes: int | None = None
    max_parameters: int | None = None
    max_growth_percent: float | None = None
    max_shrink_percent: float | None = None
    stable_interface: bool = False
    allowed_dtypes: tuple[str, ...] | None = None
    denied_ops: tuple[str, ...] = ()
    max_opset: int | None = None
    max_ir_version: int | None = None
    allowed_globals: frozenset[str] = frozenset()
    exclude: tuple[str, ...] = ()
    """Picks the files that a command reads or sends. Judgement never looks at it."""
    rules: Mapping[str, str] = field(default_factory=dict)
    waivers: tuple[Waiver, ...] = ()
    targets: tuple[Target, ...] = ()

    def with_targets(self, targets: Iterable[Target]) -> Policy:
        """With those of a command or an upload, which only ever add to the policy's own."""
        return replace(self, targets=(*self.targets, *targets))


DEFAULT_POLICY = Policy()


def _unknown(what: str, name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), 1)
    return f"unknown {what}." + (f" Did you mean {close[0]}?" if close else "")


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"must be one of {', '.join(map(repr, choices))}, not {value!r}.")
        return str(value)

    return read


def _whole(value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or value < 0:
        raise ValueError(f"must be a whole number of 0 or more, not {value!r}.")
    return value


def _size(value: Any) -> int:
    from decimal import Decimal

    if not isinstance(value, str):
        return _whole(value)
    if not (match := _SIZE.fullmatch(value.strip())):
        raise ValueError(f'must be a number of bytes or a size such as "25 MB" or "1.5 GiB", not {value!r}.')
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(Decimal(match[1].replace("_", "")) * (1024 if match[3] else 1000) ** power)


def _percent(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < 1e12:
        raise ValueError(f"must be a number of 0 or more, not {value!r}.")
    return float(value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"must be true or false, not {value!r}.")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(f"must be text that is not empty, not {value!r}.")
    return value


def _names(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ValueError(f"must be a list in square brackets, not {value!r}.")
    return tuple(map(_text, value))


def _globals(value: Any) -> frozenset[str]:
    for name in _names(value):
        if not re.fullmatch(r"[^\s.*?:]+(\.[^\s.*?:]+)+", name):
            raise ValueError(f'must be whole names with no wildcard, such as "mylib.Config", not {name!r}.')
    return frozenset(value)


def _patterns(value: Any) -> tuple[str, ...]:
    exclusion.compiled(_names(value))
    return tuple(value)


def _targets(value: Any, known: bool = True) -> tuple[Target, ...]:
    return parse_targets(_names(value), in_policy=True, known=known)


def _dtypes(value: Any) -> tuple[str, ...]:
    for name in _names(value):
        # Integer types say nothing about floating-point weights, but a quantised model's owner lists them.
        if name not in FLOAT_DTYPES and not re.fullmatch(r"u?int(2|4|8|16|32|64)", name):
            raise ValueError(_unknown(f"type {name!r}", name.replace("fp", "float"), FLOAT_DTYPES))
    return tuple(value)


def _rule(value: Any) -> str:
    if _text(value) not in RULES:
        raise ValueError(_unknown(f"rule {value!r}", value, RULES))
    return str(value)


def _day(value: Any) -> date:
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    try:
        return date.fromisoformat(value)
    except (TypeError, ValueError):
        raise ValueError(f"must be a date such as 2027-06-30, not {value!r}.") from None


_Readers = Mapping[str, Callable[[Any], Any]]
_SETTINGS: _Readers = {
    "fail_on": _one_of("error", "warning"),
    "max_bytes": _size,
    "max_parameters": _whole,
    "max_growth_percent": _percent,
    "max_shrink_percent": _percent,
    "stable_interface": _flag,
    "allowed_dtypes": _dtypes,
    "denied_ops": _names,
    "max_opset": _whole,
    "max_ir_version": _whole,
    "allowed_globals": _globals,
    "exclude": _patterns,
    "targets": _targets,
}
_SEVERITIES: _Readers = dict.fromkeys(RULES, _one_of("error", "warning", "info", "off"))
_WAIVER: _Readers = {"rule": _rule, "subject": _text, "reason": _text, "until": _day}


class _Document(NamedTuple):
    source: str
    text: str

    def line_of(self, key: str, start: int = 0, nth: int = 0) -> int | None:
        """tomllib keeps no positions, so the key is looked up in the text, from line `start` on."""
        name = r"""["']?\.["']?""".join(map(re.escape, key.split(".")))
        pattern = re.compile(rf"""(?:^|[\[{{,.])\s*["']?{name}["']?\s*[=\].]""")
        lines = enumerate(self.text.split("\n"), 1)
        found = [
            n
            for n, line in lines
            if n >= start and not line.lstrip().startswith("#") and pattern.search(line)
        ]
        return found[min(nth, len(found) - 1)] if found else start or None

    def refuse(self, key: str, reason: str, start: int = 0) -> PolicyError:
        return PolicyError(self.source, reason, self.line_of(key, start), key)

    def read(self, table: Mapping[str, Any], readers: _Readers, what: str, start: int = 0) -> dict[str, Any]:
        values = {}
        for key, value in table.items():
            if key not in readers:
                misplaced = f"unknown {what}. This setting belongs above the first [table]."
                raise self.refuse(key, misplaced if key in _SETTINGS else _unknown(what, key, readers), start)
            try:
                values[key] = readers[key](value)
            except ValueError as error:
                raise self.refuse(key, str(error), start) from None
        return values

    def severities(self, table: Any) -> dict[str, str]:
        if not isinstance(table, dict):
            raise self.refuse("rules", "must be a table, [rules].")
        flat: dict[str, Any] = {}
        for key, value in table.items():
            # Without quotes, TOML reads a rule id as two nested keys.
            flat |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
        return self.read(flat, _SEVERITIES, "rule", self.line_of("rules") or 0)

    def waivers(self, tables: Any) -> tuple[Waiver, ...]:
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise self.refuse("waive", "each waiver starts with [[waive]], in double brackets.")
        waivers = []
        for index, table in enumerate(tables):
            try:
                values = self.read(table, _WAIVER, "key")
                missing = next((key for key in ("rule", "reason") if key not in values), None)
            except PolicyError as error:
                raise self.refuse(
                    error.key or "", error.reason, self.line_of("waive", 0, index) or 0
                ) from None
            if missing:
                raise PolicyError(
                    self.source, "a waiver needs one.", self.line_of("waive", 0, index), missing
                )
            waivers.append(
                Waiver(values["rule"], values.get("subject"), values["reason"], values.get("until"))
            )
        return tuple(waivers)


def _decoded(data: bytes) -> str:
    import chardet

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=MAX_POLICY_BYTES)
    return data.decode(found["encoding"] or "utf-8", "replace")


def _check_nesting(text: str, source: str) -> None:
    """tomllib takes a kilobyte for each table, and for a dotted key the square of its length."""
    dots = tables = 0
    for token in _TOKEN.finditer(text):
        dots = 0 if token.lastgroup == "end" else dots + (token.lastgroup == "dot")
        tables += token.lastgroup in ("dot", "table")
        if dots >= MAX_KEY_PARTS:
            reason = f"a key has more than {MAX_KEY_PARTS} dotted parts. If this is text, put it in quotes."
        elif tables > MAX_TABLES:
            reason = f"more than the limit of {MAX_TABLES:,} tables, lists and dotted keys."
        else:
            continue
        raise PolicyError(source, reason, text.count("\n", 0, token.start()) + 1)


def parse_policy(data: bytes | str, source: str, *, known_targets: bool = True) -> Policy:
    """A client that sends the policy on leaves it to the server to say which targets are known."""
    import tomllib

    if len(data) > MAX_POLICY_BYTES:
        raise PolicyError(source, f"longer than the limit of {MAX_POLICY_BYTES:,} bytes.")
    text = _decoded(data) if isinstance(data, bytes) else data
    text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
    _check_nesting(text, source)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", str(error))
        line = int(place[1]) if place and place[1] else text.rstrip("\n").count("\n") + 1
        content = text.split("\n")[line - 1]
        key = re.match(r"\s*([\w.\"-]+)\s*=", content)
        reason = f"not valid TOML: {str(error)[: place.start()] if place else 'too large a value'}."
        if hidden := next((c for c in content if c != "\t" and not c.isprintable()), None):
            reason += f" The line contains an invisible character, U+{ord(hidden):04X}."
        raise PolicyError(source, reason, line, key[1].strip('"') if key else None) from None
    document = _Document(source, text)
    rules = document.severities(table.pop("rules", {}))
    waivers = document.waivers(table.pop("waive", []))
    targets = partial(_targets, known=known_targets)
    settings = document.read(table, {**_SETTINGS, "targets": targets, "rules": _text, "waive": _text}, "key")
    return Policy(source, text, rules=rules, waivers=waivers, **settings)

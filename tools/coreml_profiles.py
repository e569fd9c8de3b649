"""Writes parsers/runtimes/coreml.json: the newest specification version that each iOS and macOS loads."""

from __future__ import annotations

import json
from pathlib import Path

import coremltools

from tools.wheels import numbers

TABLE = Path(__file__).parent.parent / "parsers/runtimes/coreml.json"
EARLY = {"iOS": {"11": 1, "11.2": 2, "12": 3}, "macOS": {"10.13": 1, "10.13.2": 2, "10.14": 3}}
"""coremltools has no targets for these. They are in the comments of its Model.proto, which no wheel holds."""


def versions(system: str) -> dict[str, int]:
    found = EARLY[system] | {
        name.removeprefix(system).replace("_", "."): target.value
        for name, target in coremltools.target.__members__.items()
        if name.startswith(system) and name != "macOS10_16"  # Another name of macOS 11.
    }
    return {release: found[release] for release in sorted(found, key=numbers)}


def main() -> None:
    table = {"made_with": f"coremltools {coremltools.__version__}"} | {name: versions(name) for name in EARLY}
    TABLE.write_text(json.dumps(table, indent=0) + "\n")


if __name__ == "__main__":
    main()

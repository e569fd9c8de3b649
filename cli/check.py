"""`weighbridge check`: audits models on this machine."""

from __future__ import annotations

import json
from pathlib import Path

import click


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
@click.option("--input-shape", multiple=True)
def check(paths: tuple[Path, ...], form: str, input_shape: tuple[str, ...]) -> None:
    """Audit models here, with no server."""
    from audit.analysis import analyse_model
    from audit.exports.plain import place_of, printable
    from audit.inputs import parse_input_shapes
    from audit.judgement import judge
    from parsers.paths import find_models

    shapes = parse_input_shapes(input_shape)
    reports = [judge(analyse_model(model, shapes, graphs=False)) for _, model in find_models(paths)]
    failed = any(report["verdict"] == "fail" for report in reports)
    if form == "json":
        click.echo(json.dumps({"verdict": "fail" if failed else "pass", "reports": reports}))
    else:
        for r in reports:
            click.echo(printable(f"{r['verdict']} {r['entry']} {r['format']} {r['summary']}"))
            for f in r["findings"]:
                click.echo(
                    printable(f"{f['severity']} {f['rule']} {place_of(f)}: {f['message']} {f['hint'] or ''}")
                )
    raise SystemExit(failed)

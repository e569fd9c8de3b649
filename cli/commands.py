"""The subcommands of `weighbridge`. Each is imported only when it is used."""

from __future__ import annotations

import importlib

import click

from weighbridge import __version__
from weighbridge._launcher import APP

_LOCAL_COMMANDS = {
    "check": "cli.check:check",
    "upload": "cli.upload:upload",
    "promote": "cli.aliases:promote",
    "rollback": "cli.aliases:rollback",
    "alias": "cli.aliases:alias",
    "pull": "cli.pull:pull",
    "verify": "cli.verify:verify",
    "reaudit": "cli.reaudit:reaudit",
    "diff": "cli.compare:diff",
    "eval": "cli.evaluate:evaluate",
    "rules": "cli.rules:rules",
    "targets": "cli.targets:targets",
}
_SERVER_COMMANDS = {
    "serve": "cli.server:serve",
    "worker": "cli.server:worker",
    "migrate": "cli.server:migrate",
    "token": "cli.tokens:token",
    "gc": "cli.retention:gc",
}
_COMMANDS = _LOCAL_COMMANDS | _SERVER_COMMANDS


def is_slim() -> bool:
    """weighbridge-slim has no `service` folder. An import would not tell: a user may have such a module."""
    return not (APP / "service").is_dir()


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(module), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in _SERVER_COMMANDS and not ctx.resilient_parsing and is_slim():
            raise click.ClickException(
                f"weighbridge-slim has no `{args[0]}` command. Install the full package, weighbridge, in its "
                "place: pip uninstall weighbridge-slim, then pip install git+REPOSITORY_URL"
            )
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="weighbridge")
def weighbridge() -> None:
    """Audit model files before they ship.

    \b
    Examples:
      weighbridge check model.onnx
      weighbridge upload net.param --model detector
      weighbridge serve --demo

    \b
    Shell completion (or zsh_source, fish_source):
      eval "$(_WEIGHBRIDGE_COMPLETE=bash_source weighbridge)"
    """

"""The commands that run the service. They import its libraries only when called."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from store.settings import Settings

QUEUES = ("audits", "webhooks")


@contextmanager
def installation() -> Iterator[Settings]:
    """Gives the settings, and turns what is wrong with the installation into a message."""
    from sqlalchemy.exc import DBAPIError

    from store.blobs import StorageUnavailable
    from store.errors import Invalid, NotFound, SetupError
    from store.settings import load_settings
    from workers.logs import configure_logs

    try:
        settings = load_settings()
        configure_logs(settings.log_level)
        yield settings
    except (SetupError, Invalid, NotFound, StorageUnavailable) as error:
        raise click.ClickException(str(error)) from None
    except DBAPIError as error:
        raise click.ClickException(f"Cannot use the database: {error.orig}") from None
    except OSError as error:
        raise click.ClickException(
            f"Cannot use {error.filename or 'the data folder'}: {error.strerror}."
        ) from None


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", default=8470, type=click.IntRange(0, 65535), show_default=True, help="0 picks a free port."
)
@click.option("--demo", is_flag=True, help="Add sample models if there are no models yet.")
def serve(host: str, port: int, demo: bool) -> None:
    """Run the API and the dashboard.

    With no WEIGHBRIDGE_BROKER_URL set, this is the whole service: it also migrates the database, audits
    uploads and delivers webhooks. Data is in WEIGHBRIDGE_DATA_DIR, by default ./weighbridge-data.
    """
    with installation() as settings:
        from service import server

        server.serve(settings, host, port, demo=demo)


@click.command()
@click.option(
    "--queue", "queues", multiple=True, type=click.Choice(QUEUES), help="Take jobs from this queue only."
)
def worker(queues: tuple[str, ...]) -> None:
    """Audit uploads and deliver webhooks.

    Only an installation with a broker needs workers. Without one, `serve` does this work.
    """
    from workers.processes import restart_without_web_secrets

    restart_without_web_secrets()
    with installation() as settings:
        from store.database.schema import prepare
        from workers.context import Context
        from workers.worker import work_until_signalled

        if settings.embedded:
            raise click.ClickException(
                "Set WEIGHBRIDGE_BROKER_URL. With no broker, `serve` does a worker's jobs itself."
            )
        context = Context.open(settings)
        prepare(context.database, settings)
        if "audits" in (queues or QUEUES):
            # Wrong credentials should stop the worker here, and not leave it idle beside a growing queue.
            context.blobs.exists("0" * 64)
        work_until_signalled(context, queues or QUEUES)


@click.command()
def migrate() -> None:
    """Upgrade the database to the schema of this version."""
    with installation() as settings:
        from store.database import schema
        from store.database.connection import Database

        with closing(Database(settings)) as database:
            schema.migrate(database)
    click.echo("The database is up to date.", err=True)

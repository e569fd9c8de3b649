"""`weighbridge gc`: applies retention."""

from datetime import timedelta

import click

from cli.existing import existing_store


@click.command()
@click.option(
    "--days",
    type=click.IntRange(0, 36500),
    default=30,
    show_default=True,
    help="Keep the files of audits for this many days.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be deleted, without deleting it.")
def gc(days: int, dry_run: bool) -> None:
    """Delete the files of old audits, and the data of deleted models. Reports are kept.

    The files of aliases and their rollbacks, of baselines, of each model's latest pass and of unfinished
    audits are kept, and so is anything used in the last day.
    Run it with the same settings as the service. The service can keep running.
    """
    with existing_store() as (settings, database):
        from store.blobs import open_blobs
        from store.blobs.retention import collect

        dropped = collect(database, open_blobs(settings), timedelta(days=days), dry_run=dry_run)
    click.echo("Would drop:" if dry_run else "Dropped:")
    click.echo(f"  files       {dropped.files:,} ({dropped.bytes:,} bytes)")
    click.echo(f"  analyses    {dropped.analyses:,}")
    click.echo(f"  deliveries  {dropped.deliveries:,}")
    click.echo(f"  reaudits    {dropped.reaudits:,}")
    click.echo(f"  partials    {dropped.partials:,}")
    if dropped.foreign_files:
        click.echo(
            f"The database knows none of the stored files, so they were left ({dropped.foreign_files:,}). "
            "Check that WEIGHBRIDGE_DATABASE_URL and WEIGHBRIDGE_BLOB_URL belong to one installation.",
            err=True,
        )

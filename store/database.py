"""Connections and transactions, the same for SQLite and PostgreSQL."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from store import visibility
from store.errors import SetupError
from store.settings import Settings
from store.tables import Base, Token

BUSY_SECONDS = 60

# By default, a connection to a host that has vanished, as in a failover, hangs for a quarter of an hour.
_POSTGRESQL_OPTIONS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "client_encoding": "utf8",
}


class Database:
    """No transaction may span an upload, a wait, a sandbox run or a delivery."""

    def __init__(self, settings: Settings) -> None:
        self.engine = _create_engine(_database_url(settings))
        self.writer = self.engine.execution_options(writes=True)

    def read(self, caller: Token | None = None) -> AbstractContextManager[Session]:
        return _transaction(self.engine, caller)

    def write(self, caller: Token | None = None) -> AbstractContextManager[Session]:
        """Commits when the block ends without an exception."""
        return _transaction(self.writer, caller)

    def close(self) -> None:
        self.engine.dispose()


def insert(session: Session, table: type[Base]) -> postgresql.Insert | sqlite.Insert:
    """An insert that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if session.get_bind().dialect.name == "sqlite" else postgresql.insert(table)


def is_outage(error: DBAPIError) -> bool:
    """The connection was lost or refused, so the same statements may well succeed later."""
    refused = error.statement is None and getattr(error.orig, "sqlstate", "") is None
    return error.connection_invalidated or refused


@contextmanager
def _transaction(engine: Engine, caller: Token | None) -> Iterator[Session]:
    with Session(engine, expire_on_commit=False) as session, session.begin():
        if caller:
            visibility.open_for(session, caller)
        yield session


def _database_url(settings: Settings) -> URL:
    if settings.database_url is None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        return URL.create("sqlite", database=str(settings.data_dir / "weighbridge.db"))
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg", query=_POSTGRESQL_OPTIONS | dict(url.query))
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise SetupError(
        "WEIGHBRIDGE_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH."
    )


def _create_engine(url: URL) -> Engine:
    is_sqlite = url.drivername == "sqlite"
    engine = create_engine(
        url,
        connect_args={"timeout": BUSY_SECONDS} if is_sqlite else {},
        pool_size=5,
        # On SQLite, writers wait for the lock with a connection in hand, and must leave some to readers.
        max_overflow=-1 if is_sqlite else 15,
        pool_pre_ping=not is_sqlite,
        hide_parameters=True,
        json_serializer=partial(json.dumps, separators=(",", ":"), allow_nan=False),
    )
    event.listen(engine, "connect", _prepare_sqlite if is_sqlite else _prepare_postgresql)
    if is_sqlite:
        event.listen(engine, "begin", _begin_sqlite)
    return engine


def _prepare_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads first and asks for the write lock later fails at once, whatever the timeout.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def _prepare_postgresql(connection: Any, _record: object) -> None:
    # A frozen process must not keep its row locks for ever.
    connection.execute(f"SET idle_in_transaction_session_timeout = '{BUSY_SECONDS}s'")
    connection.commit()

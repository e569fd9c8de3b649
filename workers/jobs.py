"""One attempt at a job: keeps its lease, and decides what each kind of failure means for it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import structlog
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from audit.policy import PolicyError
from store.blobs import StorageRefused, StorageUnavailable
from store.blobs.integrity import ContentLost
from store.database.connection import is_outage
from store.errors import NotFound
from store.queues import jobs
from store.queues.jobs import MAX_ATTEMPTS, Claim, JobTable, LeaseLost
from workers.context import Context
from workers.sandbox import Cancelled, Sandbox, SandboxFailed

_OUTAGE_DELAY_SECONDS = 2
_REFUSAL_DELAY_SECONDS = 60
"""Long enough for credentials to be renewed, or a policy to be fixed, before the attempts are used up."""
_Result = TypeVar("_Result")

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class JobKind:
    name: str
    table: JobTable
    run: Callable[[Context, Sandbox, Claim, Callable[[], bool]], None]
    """Does the work and ends the job. Its last argument says whether to stop."""
    end_as_errored: Callable[[Context, Claim, str], None]
    describe_loss: Callable[[Context, Claim, ContentLost], str]


def run_next(kind: JobKind, context: Context, sandbox: Sandbox) -> bool:
    """False if none was due, or only large ones for which there is no slot."""
    if time.monotonic() < sandbox.paused_until:
        return False
    with context.slots.claim_next(context.database, kind.table) as claim:
        if claim is None:
            return False
        with structlog.contextvars.bound_contextvars(**{f"{kind.name}_id": claim.id}, attempt=claim.attempt):
            try:
                _attempt(kind, context, sandbox, claim)
            except LeaseLost:
                log.warning(f"The {kind.name} was taken over or deleted, so this attempt is discarded")
    return True


def _attempt(kind: JobKind, context: Context, sandbox: Sandbox, claim: Claim) -> None:
    def fail(error: str, delay_seconds: float = 1) -> None:
        if claim.attempt >= MAX_ATTEMPTS:
            kind.end_as_errored(context, claim, error)
            return
        with context.database.write() as session:
            jobs.retry_later(session, claim, error, delay_seconds)

    if claim.attempt > MAX_ATTEMPTS:
        fail("Its worker stopped responding.")
        return
    try:
        with _keeping_lease(kind, context, claim) as lost:
            kind.run(context, sandbox, claim, lambda: lost.is_set() or context.stopping.is_set())
    except Cancelled:
        with context.database.write() as session:
            jobs.give_back(session, claim)
    except ContentLost as lost:
        log.error("A stored file is absent or damaged", sha256=lost.blob.sha256)
        kind.end_as_errored(context, claim, kind.describe_loss(context, claim, lost))
    except StorageRefused as error:
        log.error("The blob storage refused access", error=str(error))
        reason = f"The blob storage refused the worker: {error.code}. Check its credentials and permissions."
        fail(reason, _REFUSAL_DELAY_SECONDS)
    except StorageUnavailable as error:
        log.warning("The blob storage is unreachable", error=str(error))
        with context.database.write() as session:
            reason = f"The blob storage is unavailable. The {kind.name} waits for it."
            jobs.postpone(session, claim, reason, _OUTAGE_DELAY_SECONDS)
    except (LeaseLost, NotFound):
        raise LeaseLost from None
    except (SandboxFailed, PolicyError) as error:
        log.error("The attempt failed", error=str(error))
        fail(str(error))
    except Exception as error:
        log.exception("The attempt failed")
        reason = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        fail(f"The worker failed: {reason}.")


@contextmanager
def _keeping_lease(kind: JobKind, context: Context, claim: Claim) -> Iterator[threading.Event]:
    """Gives an event that is set if the lease is lost."""
    done, lost = threading.Event(), threading.Event()
    seconds = context.settings.lease_seconds

    def renew() -> None:
        while not (done.wait(seconds / 3) or lost.is_set()):
            try:
                with context.database.write() as session:
                    jobs.renew(session, claim, seconds)
            except LeaseLost:
                lost.set()
            except SQLAlchemyError as error:
                log.warning("The lease was not renewed", **{f"{kind.name}_id": claim.id}, error=str(error))

    threading.Thread(target=renew, name="lease", daemon=True).start()
    try:
        yield lost
    finally:
        done.set()


def retry_during_outage(transaction: Callable[[], _Result], cancelled: Callable[[], bool]) -> _Result:
    """A job may have taken half an hour, so its result waits for a database that is restarting."""
    while True:
        try:
            return transaction()
        except DBAPIError as error:
            if not is_outage(error):
                raise
            log.warning("The result waits for the database", error=str(error.orig))
        if cancelled():
            raise Cancelled
        time.sleep(_OUTAGE_DELAY_SECONDS)

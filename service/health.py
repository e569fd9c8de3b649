"""Whether the service lives, and whether it can do its work."""

from collections.abc import Callable
from typing import Literal

import structlog
from apiflask import APIBlueprint
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from werkzeug.exceptions import ServiceUnavailable

from service.auth import requires
from service.state import context
from store.tables import Audit

blueprint = APIBlueprint("health", __name__, tag="Health")
log = structlog.get_logger()


class Health(BaseModel):
    status: Literal["ok", "degraded"]
    checks: dict[str, bool]


@blueprint.get("/healthz")
@requires("public")
@blueprint.output(Health)
def healthz() -> Health:
    """The process answers"""
    return Health(status="ok", checks={})


@blueprint.get("/readyz")
@requires("public")
@blueprint.output(Health)
@blueprint.doc(responses={503: "The database or the blob storage is unavailable"})
def readyz() -> Health:
    """Uploads can be taken

    Without the broker they still can, and are audited once it is back: the status is then `degraded`.
    """
    probes = {"database": _check_database, "blobs": context().blobs.check, "broker": context().broker.check}
    checks = {name: _passes(name, probe) for name, probe in probes.items()}
    if missing := [name for name in ("database", "blobs") if not checks[name]]:
        raise ServiceUnavailable(f"Unavailable: {', '.join(missing)}.")
    return Health(status="ok" if all(checks.values()) else "degraded", checks=checks)


def _check_database() -> None:
    with context().database.read() as session:
        session.execute(select(Audit.id).limit(1))


def _passes(name: str, probe: Callable[[], None]) -> bool:
    try:
        probe()
    except (OSError, SQLAlchemyError) as error:
        log.warning("A readiness check failed", check=name, error=str(error))
        return False
    return True

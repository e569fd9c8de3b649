"""Turns every refusal and failure into an RFC 9457 problem document, or into a plain page."""

import errno
from collections.abc import Mapping
from http import HTTPStatus

import structlog
from apiflask import HTTPError
from flask import Flask, Response, jsonify, make_response, render_template, request
from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import exc
from werkzeug.datastructures import Headers
from werkzeug.exceptions import HTTPException

from service.field_errors import FieldError, field_errors
from store.blobs import StorageUnavailable
from store.errors import Conflict, Forbidden, Invalid, NotFound

API_PREFIX = "/api/v1"
MEDIA_TYPE = "application/problem+json"
_PROGRAM_PATHS = ("/healthz", "/readyz", "/metrics", "/openapi.json")
_STATUSES: dict[type[Exception], int] = {Forbidden: 403, NotFound: 404, Conflict: 409}

log = structlog.get_logger()


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = Field(default=[], description="With status 422, each invalid field.")


def is_for_program() -> bool:
    return request.path.startswith("/api/") or request.path in _PROGRAM_PATHS


def problem(
    status: int, detail: str, errors: list[FieldError] | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=errors or [])
    if is_for_program():
        response = jsonify(document.model_dump(exclude=None if errors else {"errors"}))
        response.content_type = MEDIA_TYPE
    else:
        response = make_response(render_template("error.html", problem=document))
    response.status_code = status
    response.headers.update(headers or {})
    return response


def invalid(error: ValidationError) -> HTTPError:
    """For a view that validates by itself: the same refusal as APIFlask's."""
    return HTTPError(422, detail=error)


def handle_errors(app: Flask) -> None:
    for kind in (Exception, HTTPException, HTTPError):
        app.register_error_handler(kind, _answer)


def _answer(error: Exception) -> Response:
    if isinstance(error, Invalid):
        return _bad_fields([FieldError(field=error.field, message=error.message)])
    if type(error) in _STATUSES:
        return problem(_STATUSES[type(error)], str(error))
    if isinstance(error, HTTPError):
        # APIFlask keeps only pydantic's English. The types of the errors are in the cause.
        for source in (error.detail, error.__cause__):
            if isinstance(source, ValidationError):
                return _bad_fields(field_errors(source))
        return problem(error.status_code, error.message or "", headers=dict(Headers(error.headers)))
    if isinstance(error, HTTPException):
        if error is request.routing_exception and error.code == 404:
            return problem(404, "There is nothing at this address.")
        headers = {name: value for name, value in error.get_headers() if name != "Content-Type"}
        return problem(error.code or 500, error.description or "", headers=headers)
    if isinstance(error, exc.OperationalError | exc.TimeoutError):
        log.error("The database is unavailable", error=str(error))
        return problem(503, "The database is unavailable. Try again.", headers={"Retry-After": "5"})
    if isinstance(error, StorageUnavailable):
        log.error("The blob storage is unavailable", error=str(error))
        return problem(503, "The blob storage is unavailable. Try again.", headers={"Retry-After": "5"})
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        log.error("The disk is full", error=str(error))
        return problem(507, "The service has no disk space left for this upload.")
    log.error("The request failed", exc_info=error)
    return problem(500, "The service failed. Its log has the cause, under this reply's X-Request-Id.")


def _bad_fields(errors: list[FieldError]) -> Response:
    return problem(422, " ".join(f"{error.field}: {error.message.rstrip('.')}." for error in errors), errors)

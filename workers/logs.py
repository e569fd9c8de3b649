"""Logs on standard error: readable on a terminal, and one JSON object a line anywhere else."""

import logging
import re
import sys
import threading

import structlog
from structlog.typing import EventDict, Processor

# These report every message, connection and migration step at the info level.
_TALKATIVE = ("alembic", "celery", "gunicorn", "kombu")

# We log no secret, but libraries quote requests and addresses, and a user may put a token in a path.
_SECRET = re.compile(
    r"""
    \bwb_[\w-]{43,}
    | \bwhsec_[\w+/=]+
    | (?<=[?&]token=)[^\s&'"]+
    | (?<=Bearer\ )[^\s'"]+
    """,
    re.VERBOSE | re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+(?=@)")


def configure_logs(level: str) -> None:
    fields: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        _hide_secrets,
    ]
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(colors=False)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[*fields, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=fields))
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(logging.INFO if level == "debug" else logging.WARNING)
    # At the debug level these print signed requests.
    for name in ("boto3", "botocore", "s3transfer", "urllib3"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure


def _hide_secrets(_logger: object, _method: str, event: EventDict) -> EventDict:
    for name, value in event.items():
        if isinstance(value, str):
            event[name] = _URL_PASSWORD.sub(r"\1[hidden]", _SECRET.sub("[hidden]", value))
    return event


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is not SystemExit:
        structlog.get_logger().error("A thread failed", exc_info=failure.exc_value)

"""What a view reaches the installation through."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from flask import current_app, g
from sqlalchemy.orm import Session

from store.database.tables import Token
from workers.context import Context


@dataclass(frozen=True, slots=True)
class State:
    context: Context
    url: str
    """Where users reach the service, without a final slash."""
    waiting_slots: threading.Semaphore
    is_stopping: Callable[[], bool]


def state() -> State:
    found: State = current_app.extensions["weighbridge"]
    return found


def context() -> Context:
    return state().context


def caller() -> Token:
    """The request's token. A person's has just the models on which they have the view's scope.

    A public view has none.
    """
    token: Token = g.caller
    return token


def reading() -> AbstractContextManager[Session]:
    """A transaction that sees only what the caller may see. Views use no other kind."""
    return context().database.read(caller())


def writing() -> AbstractContextManager[Session]:
    return context().database.write(caller())

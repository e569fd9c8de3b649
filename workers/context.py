"""What the web process and the workers of an installation work with."""

import threading
from dataclasses import dataclass, field
from typing import Self

from store.blobs import Blobs, open_blobs
from store.database.connection import Database
from store.settings import Settings
from workers.broker import Broker
from workers.slots import Slots


class Bell:
    """Wakes the threads of this process that wait for work to end. Other processes find out by asking."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self.rings = 0

    def ring(self) -> None:
        with self._condition:
            self.rings += 1
            self._condition.notify_all()

    def wait(self, rings_heard: int, seconds: float) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self.rings != rings_heard, seconds)


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    database: Database
    blobs: Blobs
    broker: Broker
    slots: Slots
    ended: Bell = field(default_factory=Bell)
    stopping: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def open(cls, settings: Settings) -> Self:
        return cls(settings, Database(settings), open_blobs(settings), Broker(settings), Slots(settings))

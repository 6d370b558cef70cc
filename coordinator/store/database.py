"""What differs between SQLite and PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine import ExceptionContext

from coordinator.store.outage import Outage

PATIENCE_SECONDS = 30
"""How long one writer waits for another."""


class Database(ABC):
    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        """For messages, so it holds no password."""
        event.listen(engine, "handle_error", self._translate)

    @abstractmethod
    def lead(self) -> AbstractContextManager[Callable[[], None]]:
        """Raises `Busy` if a coordinator leads already. Yields a check that raises once the lead is lost."""

    @abstractmethod
    def is_led(self) -> bool: ...

    @abstractmethod
    def exists(self) -> bool:
        """Whether it holds a store. Asking makes nothing."""

    @abstractmethod
    def lock_schema(self, connection: Connection) -> None:
        """Until the transaction ends."""

    @abstractmethod
    def freeze(self, connection: Connection) -> None:
        """Has the connection see one moment, while others go on writing."""

    @abstractmethod
    def shrink(self) -> None:
        """Gives back the room of what was deleted."""

    @abstractmethod
    def _outage_for(self, error: BaseException) -> Outage | None:
        """None for the fault of one statement."""

    def _translate(self, context: ExceptionContext) -> Outage | None:
        return None if context.is_pre_ping else self._outage_for(context.original_exception)

"""Transactions that write take turns, and a coordinator that has been replaced can write no more."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import BigInteger, Engine, bindparam, or_, update
from sqlalchemy.orm import Session, sessionmaker

from coordinator.store.outage import Outage
from coordinator.store.tables import FleetRow

_OWN_EPOCH = bindparam("own", type_=BigInteger())
_TAKE_TURN = update(FleetRow).where(or_(FleetRow.epoch == _OWN_EPOCH, _OWN_EPOCH == 0)).values(id=FleetRow.id)


class Sessions(sessionmaker[Session]):
    """Call it to read, and `begin` to write."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, expire_on_commit=False)
        self._epoch = 0

    @contextmanager
    def begin(self) -> Iterator[Session]:
        """Locking the one row first means that what the transaction reads holds until it commits."""
        with super().begin() as session:
            if not session.connection().execute(_TAKE_TURN, {"own": self._epoch}).rowcount:
                raise Outage("Another `edgefed serve` has taken over the store.")
            yield session

    def begin_epoch(self) -> int:
        """Above every earlier one. The date keeps that true if the database goes back to an older state."""
        self._epoch = 0
        with self.begin() as session:
            fleet = session.get_one(FleetRow, 1)
            epoch = fleet.epoch = max(fleet.epoch + 1, int(time.time()))
        self._epoch = epoch
        return epoch

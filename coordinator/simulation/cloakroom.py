"""What a drawn device leaves behind until it is drawn again. It is kept on disk."""

import sqlite3
import zlib
from io import BytesIO

import msgpack
import numpy as np

from edge_agent.device.equipment import Equipment
from edge_agent.state.keepsakes import Arrays, Keepsakes

DOWNLOADS = ("model", "plan")
"""These keepsakes are large, and a device that lacks them fetches them again."""


class Cloakroom:
    def __init__(self) -> None:
        # With no name, SQLite uses a temporary file that goes with the process.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE items (device INTEGER PRIMARY KEY, ledger BLOB, keepsakes BLOB)")

    def close(self) -> None:
        self._database.close()

    def take_from(self, index: int, equipment: Equipment) -> None:
        kept = [
            (place, task, what, _to_bytes(arrays))
            for place, keepsakes in enumerate(_keepsakes(equipment))
            for (task, what), arrays in keepsakes.in_memory().items()
            if what not in DOWNLOADS
        ]
        row = (index, zlib.compress(equipment.ledger.to_bytes(), 1), msgpack.packb(kept))
        with self._database:
            self._database.execute("REPLACE INTO items VALUES (?, ?, ?)", row)

    def give_back(self, index: int, equipment: Equipment) -> None:
        query = "SELECT ledger, keepsakes FROM items WHERE device = ?"
        for ledger, keepsakes in self._database.execute(query, (index,)):
            equipment.ledger.load(zlib.decompress(ledger))
            for place, task, what, data in msgpack.unpackb(keepsakes):
                with np.load(BytesIO(data)) as stored:
                    _keepsakes(equipment)[place].put(task, what, list(stored.values()))


def _keepsakes(equipment: Equipment) -> tuple[Keepsakes, ...]:
    return equipment.workshop.keepsakes, equipment.workshop.personal


def _to_bytes(arrays: Arrays) -> bytes:
    np.savez(buffer := BytesIO(), *arrays)
    return buffer.getvalue()

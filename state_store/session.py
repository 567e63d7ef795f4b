"""The parts behind one handle, and how they are joined."""

from __future__ import annotations

from collections.abc import Mapping

from state_store.bookkeeping.reader import Reader
from state_store.bookkeeping.transactions import Transactions
from state_store.maintenance.upgrade import upgrade
from state_store.options import Options
from state_store.schema.declarations import Row
from state_store.storage import Storage
from state_store.writes.committer import Committer
from state_store.writes.pending import Pending


class Session:
    def __init__(
        self, backend: Storage, declared: Mapping[str, type[Row]] | None, options: Options
    ) -> None:
        self.reader = Reader(backend, declared, options)
        self.lifetime = self.reader.lifetime
        self.transactions = Transactions(self.reader, upgrade)
        self.committer = Committer(self.transactions)
        self.pending = Pending(self.lifetime)

    def close(self) -> None:
        """Commit what is pending, and then release the connections even if that failed."""
        if self.lifetime.inherited:
            return
        try:
            self.pending.close()
        finally:
            with self.transactions.lock:
                if not self.lifetime.closed:
                    self.lifetime.end()
                    self.reader.storage.close()

"""Health checks that follow the database."""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from grpc_health.v1 import health, health_pb2

from state_store import StateStoreError, Store
from state_store_server.calls import log
from state_store_server.proto import blockdb_pb2 as pb

#: The database counts as down once it has not answered for this long.
SILENCE_SECONDS = 5
_PROBE_SECONDS = 1
_REPORT_SECONDS = 0.25
#: The empty name stands for the server as a whole.
_SERVICES = ["", *(service.full_name for service in pb.DESCRIPTOR.services_by_name.values())]


class Health:
    """`probe` and `publish` need a thread each, since a read can hang for the store's timeout."""

    def __init__(self, store: Store) -> None:
        self.servicer = health.HealthServicer()
        self._store = store
        self._answered_at = time.monotonic()
        self._reported: dict[str, bool] = {}
        self._report_database(True)

    @property
    def database_is_up(self) -> bool:
        return time.monotonic() - self._answered_at < SILENCE_SECONDS

    def probe(self, stop: threading.Event) -> None:
        """Read from the database again and again, until `stop` is set."""
        while not stop.wait(_PROBE_SECONDS):
            with suppress(StateStoreError):
                self._store.tip()
                self._answered_at = time.monotonic()

    def publish(self, stop: threading.Event) -> None:
        """Give every service the database's status, until `stop` is set."""
        while not stop.wait(_REPORT_SECONDS):
            if (up := self.database_is_up) != self._reported[""]:
                log.warning("the database %s", "answers again" if up else "does not answer")
                self._report_database(up)

    def report(self, service: str, working: bool) -> None:
        # Watchers are told of every `set`, so only changes are passed on.
        if self._reported.get(service) != working:
            self._reported[service] = working
            status = health_pb2.HealthCheckResponse
            self.servicer.set(service, status.SERVING if working else status.NOT_SERVING)

    def _report_database(self, up: bool) -> None:
        for service in _SERVICES:
            self.report(service, up)

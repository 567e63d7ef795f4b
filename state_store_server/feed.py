"""SubscribeService."""

from __future__ import annotations

import threading
from collections.abc import Iterator

from state_store import ClosedError, Committed, Reverted, Store
from state_store.reads.feed import POLL_SECONDS, Subscription
from state_store.store import reader_of
from state_store_server import limits
from state_store_server.calls import Context, ThreadQuota
from state_store_server.proto import blockdb_pb2 as pb
from state_store_server.tables import Tables
from state_store_server.values import given


class Feed:
    def __init__(self, store: Store, tables: Tables, drained: threading.Event) -> None:
        self._store, self._tables, self._drained = store, tables, drained
        self._subscribers = ThreadQuota(limits.MAX_SUBSCRIBERS, "subscribers")

    def subscribe(
        self, request: pb.SubscribeRequest, context: Context
    ) -> Iterator[pb.BlockSubscribeEvent]:
        entities, after = self._tables.named(request.table_ids), given(request, "after")
        with self._subscribers:
            subscription = Subscription(reader_of(self._store), entities, after, None)
            context.send_initial_metadata(())
            while context.is_active():
                last_look = self._drained.is_set()
                if items := subscription.poll():
                    yield from map(event_of, items)
                elif last_look:
                    raise ClosedError("the server is stopping; resume after your last position")
                else:
                    self._drained.wait(POLL_SECONDS)


def event_of(item: Committed | Reverted) -> pb.BlockSubscribeEvent:
    event = pb.BlockSubscribeEvent
    if isinstance(item, Reverted):
        return event(position=item.position, reverted=event.Reverted(to=item.to))
    committed = event.Committed(first=item.first, last=item.last, table_ids=item.entities)
    return event(position=item.position, committed=committed)

"""Putting the services together, and stopping them in an order that loses nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import grpc

from state_store import Store
from state_store.jobs import LocalStaging, Staging
from state_store.jobs.staging import default_staging
from state_store_server import limits
from state_store_server.access import Access
from state_store_server.calls import Scrub, ThreadQuota, route
from state_store_server.discovery import describe
from state_store_server.feed import Feed
from state_store_server.health import Health
from state_store_server.jobs import BatchWrites
from state_store_server.reads import Reads
from state_store_server.relay import Relay
from state_store_server.tables import Tables
from state_store_server.writes import Writes

#: How long calls may go on once the queue is drained.
_GRACE_SECONDS = 3
#: How often a stop that is taking its time checks that the database is still up.
_CHECK_SECONDS = 1
_OPTIONS = [
    # gRPC's default lets two servers share a port, each getting some of the writes.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", limits.MAX_MESSAGE_BYTES),
    # Pings free the threads of clients that vanished without closing.
    ("grpc.keepalive_time_ms", 60_000),
    # By default, gRPC hangs up on an idle client that pings more than once in five minutes.
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.keepalive_permit_without_calls", 1),
]


def open_staging(place: str | None, limit: int) -> Staging:
    """A bucket for a URL, else a folder. Raises `ConfigurationError` or `BackendError`."""
    if place and "://" in place:
        from state_store_server.s3 import Bucket  # boto3 is slow to import

        return Bucket(place, limit)
    folder = LocalStaging(place or default_staging().folder, limit)
    folder.create()  # a folder that cannot be made stops the start
    return folder


@contextmanager
def serving(
    store: Store,
    access: Access,
    staging: Staging,
    *,
    capacity: int,
    scrub: Scrub,
    abandon: Callable[[bool], object],
    relay: Relay | None = None,
) -> Iterator[str]:
    """Serve for the length of a `with`, which gives the address. Leaving it drains the queue.

    If the database is down by then, threads are stuck in its driver, where nothing can interrupt
    them. So `abandon` is called to end the process, and is told whether the queue was committed.
    """
    stopping, committed, drained, stopped = (threading.Event() for _ in range(4))
    health = Health(store)

    def watch_the_stop() -> None:
        while not stopped.wait(_CHECK_SECONDS):
            if not health.database_is_up:
                abandon(committed.is_set())

    def drain() -> None:
        stopping.set()
        _start("stop", watch_the_stop)
        writes.drain()
        committed.set()

    with ExitStack() as stack:
        # The probe is the last thread to end, so that the database is watched throughout a stop.
        idle = threading.Event()
        stack.callback(stopped.set)
        stack.callback(_start("probe", partial(health.probe, idle)).join)
        stack.callback(idle.set)
        pool = stack.enter_context(ThreadPoolExecutor(limits.MAX_CALLS, "state-store call"))
        server = grpc.server(pool, None, access.interceptors(), _OPTIONS, limits.MAX_CALLS)
        address = access.bind(server)
        tables, streams = Tables(store), ThreadQuota(limits.MAX_STREAMS, "open streams")
        writes = Writes(store, tables, streams, capacity)
        jobs = BatchWrites(store, tables, streams, staging, scrub)
        services = {
            "WriteService": writes,
            "BatchWriteService": jobs,
            "ReadService": Reads(store, tables, streams),
            "SubscribeService": Feed(store, tables, drained),
        }
        server.add_generic_rpc_handlers([route(name, it, scrub) for name, it in services.items()])
        describe(server, health.servicer)
        server.start()

        # From here on, read upwards for the order of a stop.
        stack.callback(_start("health", partial(health.publish, stopping)).join)
        stack.callback(_start("worker", partial(jobs.work, stopping)).join)
        if relay:
            working = partial(health.report, "kafka")
            working(True)
            stack.callback(_start("relay", partial(relay.run, drained, working)).join)
        stack.callback(lambda: server.stop(_GRACE_SECONDS).wait())
        stack.callback(drained.set)
        stack.callback(drain)
        stack.callback(health.servicer.enter_graceful_shutdown)
        yield address


def _start(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"state-store {name}", daemon=True)
    thread.start()
    return thread

"""Publishing the feed to Kafka: in order, at least once, with its positions."""

from __future__ import annotations

import math
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from google.protobuf.json_format import MessageToJson

from state_store import BackendError, Committed, Cursor, Reverted, StateStoreError, Store
from state_store.errors import ConfigurationError, FeedNotRetainedError, show
from state_store.reads.feed import POLL_SECONDS, Subscription
from state_store.storage.retry import Backoff
from state_store.store import reader_of
from state_store_server.calls import log
from state_store_server.feed import event_of

#: Saving the position is a commit, which the queue's would have to wait for.
_SAVE_SECONDS = 1.0
_RETRY_SECONDS = 1.0
#: How long a stopping server goes on trying to deliver.
_PARTING_SECONDS = 3.0
_COMPLAINT_SECONDS = 30.0
_STALL_SECONDS = 2.0
_ORDERED = {
    "enable.idempotence": True,
    "enable.gapless.guarantee": True,
    # A message that timed out could be overtaken by the next.
    "message.timeout.ms": 0,
}


class Relay:
    """Raises `ConfigurationError` for a bad topic or setting. It needs no broker to be up."""

    def __init__(self, store: Store, brokers: str, topic: str, settings: Mapping[str, str]) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
            raise ConfigurationError(f"{show(topic)} cannot name a Kafka topic")
        self._store, self._topic, self._cursor = store, topic, f"kafka:{topic}"
        self._settings: dict[str, Any] = {
            "log_level": 0,
            **settings,
            **_ORDERED,
            "bootstrap.servers": brokers,
            "error_cb": lambda error: self._complain(error.str()),
        }
        self._complained = self._saved_at = -math.inf
        self._deadline = math.inf
        self._saved: int | None = None
        #: The position, for as long as the store's format is too old to save it in.
        self._unsaved: int | None = None
        try:
            self._producer: Producer | None = Producer(self._settings)
        except KafkaException as error:
            raise ConfigurationError(f"Kafka refuses a setting: {error.args[0].str()}") from None

    def run(self, stop: threading.Event, report: Callable[[bool], object]) -> None:
        """Relay until `stop` is set and all is delivered. `report` hears whether it is working."""
        backoff = Backoff(math.inf, _RETRY_SECONDS, _RETRY_SECONDS)
        while True:
            try:
                producer, self._producer = self._producer, None
                return self._relay(producer or Producer(self._settings), stop, report)
            except FeedNotRetainedError as error:
                self._complain(f"{error}, or clear the cursor {self._cursor} to skip what is lost")
            except (StateStoreError, KafkaException) as error:
                self._complain(str(error))
            except Exception:
                log.exception("the Kafka relay failed unexpectedly")
            report(False)
            if not backoff.wait(stop):
                return None

    def _relay(
        self, producer: Producer, stop: threading.Event, report: Callable[[bool], object]
    ) -> None:
        delivered = self._resume()
        subscription = Subscription(reader_of(self._store), None, delivered, None)
        try:
            while not self._overdue(stop):
                last_look = stop.is_set()
                if items := subscription.poll():
                    self._deliver(producer, items, stop, report)
                    delivered = items[-1].position
                elif last_look:
                    break
                else:
                    producer.poll(0)
                    report(True)
                    stop.wait(POLL_SECONDS)
                if time.monotonic() > self._saved_at + _SAVE_SECONDS:
                    self._save(delivered)
        finally:
            producer.purge()  # what it still holds must not arrive after the next producer's
            self._save(delivered)

    def _deliver(
        self,
        producer: Producer,
        items: Sequence[Committed | Reverted],
        stop: threading.Event,
        report: Callable[[bool], object],
    ) -> None:
        outcomes: list[KafkaError | None] = []
        for item in items:
            text = MessageToJson(
                event_of(item), indent=None, always_print_fields_with_no_presence=True
            )
            producer.produce(
                self._topic,
                text.encode(),
                key=b"feed",
                partition=0,  # a key alone would move if the topic gained partitions
                headers={"position": str(item.position)},
                on_delivery=lambda error, _: outcomes.append(error),
            )
        began = time.monotonic()
        while len(outcomes) < len(items) and not any(outcomes):
            producer.flush(0.1)
            if self._overdue(stop):
                raise BackendError("the rest of the feed will be sent after the next start")
            if time.monotonic() > began + _STALL_SECONDS:
                self._complain(f"waiting for the brokers to take position {items[0].position}")
                report(False)
        if refusal := next(filter(None, outcomes), None):
            raise KafkaException(refusal)
        report(True)

    def _resume(self) -> int:
        """The position last delivered, or else the oldest that the feed can start after."""
        if self._unsaved is not None and not reader_of(self._store).fresh().upgraded:
            return self._unsaved
        if (saved := self._store.read_cursor(self._cursor)) is None:
            self._saved = None
            self._save(oldest := reader_of(self._store).fresh().pruned_position)
            return oldest
        self._saved = int(saved)
        return self._saved

    def _save(self, position: int) -> None:
        if position == self._saved:
            return
        if reader_of(self._store).fresh().upgraded:
            # No revert goes below height 0, so this cursor never goes stale.
            self._store.write_cursor(Cursor(self._cursor, str(position), height=0))
            self._saved = position
        else:  # a write would upgrade the store, and lock out an indexer of the older release
            self._unsaved = position
        self._saved_at = time.monotonic()

    def _overdue(self, stop: threading.Event) -> bool:
        if stop.is_set():
            self._deadline = min(self._deadline, time.monotonic() + _PARTING_SECONDS)
        return time.monotonic() > self._deadline

    def _complain(self, text: str) -> None:
        if time.monotonic() > self._complained + _COMPLAINT_SECONDS:
            self._complained = time.monotonic()
            log.warning("Kafka relay: %s", text)

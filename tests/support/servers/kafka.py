"""librdkafka's test broker, in a process of its own so that it can be frozen. It is not Kafka."""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition

_PROGRAM = """
import sys
from confluent_kafka import Producer
owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
(broker,) = owner.list_topics(sys.argv[1], timeout=30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
sys.stdin.read()
"""


class Broker:
    """One broker on loopback, with one topic, for the length of a `with`."""

    def __init__(self, topic: str) -> None:
        self.topic = topic

    def __enter__(self) -> Self:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, self.topic],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = self._process.stdout.readline().strip()
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.communicate()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """An outage: it answers nothing meanwhile, and keeps what it had."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def messages(self, until: int) -> list[Message]:
        """The topic from its start, up to the first message with the position `until`."""
        found: list[Message] = []
        with closing(
            Consumer({"bootstrap.servers": self.address, "group.id": "tests"})
        ) as consumer:
            consumer.assign([TopicPartition(self.topic, 0, OFFSET_BEGINNING)])
            while not found or found[-1].headers() != [("position", b"%d" % until)]:
                message = consumer.poll(30)
                assert message is not None and not message.error(), f"position {until} never came"
                found.append(message)
        return found

"""The command that puts a store behind gRPC."""

import logging
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from state_store.cli import output
from state_store.cli.arguments import Namespace, Url, writing
from state_store.cli.secrets import hide
from state_store.errors import ConfigurationError
from state_store.extras import needs
from state_store.writes.queue import CAPACITY

TOKEN_VARIABLE = "STATE_STORE_SERVER_TOKEN"


def serve(
    url: Url,
    listen: Annotated[
        str, typer.Option(metavar="IP:PORT", help="Beyond loopback it needs a token and TLS.")
    ] = "127.0.0.1:19002",
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"Holds the callers' token (or set {TOKEN_VARIABLE})."),
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A PEM certificate chain.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its PEM key.")] = None,
    capacity: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many writes the queue holds.")
    ] = CAPACITY,
    staging: Annotated[
        str | None,
        typer.Option(metavar="PLACE", help="A folder or s3://bucket/prefix, for uploads."),
    ] = None,
    max_upload: Annotated[
        int, typer.Option(min=1, metavar="MIB", help="The size of the largest upload.")
    ] = 4096,
    kafka: Annotated[
        str | None, typer.Option(metavar="BROKERS", help="Relay the feed to these brokers.")
    ] = None,
    kafka_topic: Annotated[
        str, typer.Option(metavar="TOPIC", help="Where the relay publishes.")
    ] = "state-store",
    kafka_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="librdkafka settings, as name=value lines.")
    ] = None,
    namespace: Namespace = None,
) -> None:
    """Serve writes, reads, bulk jobs and the feed over gRPC, until Ctrl-C or SIGTERM."""
    if "" in (staging, kafka):  # an unset shell variable must not pass for the default
        raise typer.BadParameter("--staging and --kafka cannot be empty")
    if kafka_config and not kafka:
        raise typer.BadParameter("--kafka-config goes with --kafka")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its core would repeat our errors, at length
    with needs("server"):
        import state_store.jobs.loading  # noqa: F401  (or it would load during the first calls)
        from state_store_server.access import Access
        from state_store_server.relay import Relay
        from state_store_server.server import open_staging, serving

    token = os.environ.get(TOKEN_VARIABLE)
    if token_file:
        token = token_file.read_text("utf-8", "replace").strip()
    access = Access(listen, token, tls_cert, tls_key)

    def scrub(text: str) -> str:
        return hide(text.replace(token, "***") if token else text, [url])

    _log_through(scrub)
    with writing(url, namespace) as store:
        with needs("server"):
            uploads = open_staging(staging, max_upload * 2**20)
        relay = Relay(store, kafka, kafka_topic, _settings(kafka_config)) if kafka else None
        received = _catch_signals()
        with serving(
            store, access, uploads, capacity=capacity, scrub=scrub, abandon=_abandon, relay=relay
        ) as address:
            output.note(f"Listening on {address}")
            while not received:
                time.sleep(0.1)
            output.note("Draining the queue.")


def _abandon(committed: bool) -> NoReturn:
    """End at once. An ordinary exit would wait for the threads that wait for the database."""
    try:
        output.note(
            "Stopped without the database, which does not answer. No queued write was lost."
            if committed
            else "error: the database does not answer, so queued writes may be lost; once it is "
            "back, resume from the tip or a cursor"
        )
    finally:
        os._exit(0 if committed else 1)


def _settings(file: Path | None) -> dict[str, str]:
    try:
        lines = file.read_text("utf-8-sig").splitlines() if file else []
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file} is not UTF-8 text") from None
    settings = {}
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith("#"):
            name, equals, value = line.partition("=")
            if not equals:
                raise ConfigurationError(f"line {number} of {file} is not name=value")
            settings[name.strip()] = value.strip()
    return settings


def _catch_signals() -> list[int]:
    """Record Ctrl-C or SIGTERM. Repeats are ignored, so that calls in progress can finish."""
    received: list[int] = []
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: received.append(number))
    return received


def _log_through(scrub: Callable[[str], str]) -> None:
    class Scrubbed(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return scrub(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Scrubbed("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    # During an outage this logger would report every attempt to connect, many times a second.
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)

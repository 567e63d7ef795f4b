"""`state-store serve` as a process, with a Python client and grpcurl."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import grpc

from state_store_server.proto import blockdb_pb2_grpc as stubs
from tests.support.servers import HOST, Server, free_port, program


class Client:
    """A stub of each service, on one connection."""

    def __init__(self, address: str, certificate: Path | None = None) -> None:
        # Its own connection, straight to loopback, and not one left from an earlier server.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        if certificate:
            trust = grpc.ssl_channel_credentials(certificate.read_bytes())
            self.channel = grpc.secure_channel(address, trust, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.writes = stubs.WriteServiceStub(self.channel)
        self.jobs = stubs.BatchWriteServiceStub(self.channel)
        self.reads = stubs.ReadServiceStub(self.channel)
        self.feed = stubs.SubscribeServiceStub(self.channel)


class Served(Server):
    """Serves the store at `url`. Its default staging folder is inside its own."""

    def __init__(
        self,
        url: object,
        *options: object,
        env: Mapping[str, str] = {},
        certificate: Path | None = None,
    ) -> None:
        port = free_port()
        self.address, self._certificate = f"{HOST}:{port}", certificate
        command = [sys.executable, "-m", "state_store.cli", "serve", url, "--listen", self.address]
        self._env = environment() | dict(env)
        super().__init__(
            [*command, *options],
            port,
            ready=self._announced,
            stop_signal=signal.SIGKILL,
            env=self._env,
        )
        self._env["XDG_STATE_HOME"] = str(self.folder)
        self._starts = 0

    def start(self) -> None:
        self._starts += 1
        super().start()
        client = Client(self.address, self._certificate)
        self.channel, self.writes, self.jobs = client.channel, client.writes, client.jobs
        self.reads, self.feed = client.reads, client.feed

    def terminate(self) -> None:
        """Send SIGTERM, and don't wait."""
        self._process.send_signal(signal.SIGTERM)

    def status(self) -> int:
        """Wait for it to end, and return its exit status."""
        status = self._process.wait(60)
        self.kill()
        return status

    def grpcurl(self, *words: str, data: str | None = None, flags=("-plaintext",)):
        command = [program("grpcurl"), *flags, *(["-d", data] if data else [])]
        command += [f"localhost:{self.port}", *words]
        return subprocess.run(command, capture_output=True, text=True, env=environment())

    def _announced(self) -> bool:
        return self.log.read_text().count("Listening on") == self._starts


def environment() -> dict[str, str]:
    """This process's, without a token, a proxy or anything that leads to a real AWS account."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "STATE_STORE_")) and not name.lower().endswith("_proxy")
    }
    return kept | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "PYTHONPATH": str(Path(__file__).parents[3]),
    }

"""MongoDB: a router in front of shards, each a replica set of one."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from pymongo import MongoClient

from tests.support.servers import HOST, Server, free_port, memory_folder, program


@dataclass
class Cluster:
    router: Server
    shards: list[Server]
    config: Server

    def url(self, database: str = "test", port: int | None = None) -> str:
        return f"mongodb://{HOST}:{port or self.router.port}/{database}"


def client(server: Server) -> MongoClient[dict[str, Any]]:
    return MongoClient(HOST, server.port, directConnection=True)


@contextmanager
def mongod(*options: str, in_memory: bool = True) -> Iterator[Server]:
    """One server, standalone unless `options` say otherwise."""
    parent = memory_folder() if in_memory else None
    with tempfile.TemporaryDirectory(prefix="mongod-", dir=parent) as data:
        # A limit, not a reservation. At 1 GB, a transaction of 70,000 wide rows is throttled.
        storage = ["--dbpath", data, "--wiredTigerCacheSizeGB", "4"]
        # With no secondary to prompt a flush, a read after a write would wait 100 ms for one.
        storage += ["--journalCommitInterval", "1"]
        with _server("mongod", *storage, *options) as server:
            yield server


@contextmanager
def replica_set(name: str, *options: str, in_memory: bool = True) -> Iterator[Server]:
    with mongod("--replSet", name, "--oplogSize", "200", *options, in_memory=in_memory) as server:
        with client(server) as member:
            members = [{"_id": 0, "host": f"{HOST}:{server.port}"}]
            member.admin.command("replSetInitiate", {"_id": name, "members": members})
            while not member.admin.command("hello")["isWritablePrimary"]:
                time.sleep(0.05)
        yield server


@contextmanager
def cluster(shards: int = 2, *, in_memory: bool = True) -> Iterator[Cluster]:
    """A running cluster. Its files are in memory where the system allows, unless told not to."""
    program("mongod"), program("mongos")
    roles = {"config": "--configsvr"} | {f"shard{n}": "--shardsvr" for n in range(shards)}
    with ExitStack() as stack:
        sets = [replica_set(name, role, in_memory=in_memory) for name, role in roles.items()]
        with ThreadPoolExecutor() as pool:
            config, *members = pool.map(stack.enter_context, sets)
        router = stack.enter_context(mongos(config))
        with client(router) as admin:
            for n, member in enumerate(members):
                admin.admin.command("addShard", f"shard{n}/{HOST}:{member.port}")
        yield Cluster(router, members, config)


def mongos(config: Server) -> AbstractContextManager[Server]:
    """A router for the cluster that has this config server."""
    return _server("mongos", "--configdb", f"config/{HOST}:{config.port}")


@contextmanager
def _server(name: str, *options: str) -> Iterator[Server]:
    port = free_port()
    command = [program(name), "--bind_ip", HOST, "--port", port, "--nounixsocket", "--quiet"]
    command += ["--setParameter", "diagnosticDataCollectionEnabled=false"]
    command += ["--networkMessageCompressors", "disabled"]
    with Server([*command, *options], port) as server:
        try:
            yield server
        finally:
            server.kill()  # an orderly shutdown waits 15 seconds for clients to leave

"""Synthetic blocks of 100 rows through the server and through the queue, and reads meanwhile."""

import asyncio
import multiprocessing
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import grpc

from benchmarks.timing import in_turn, timed
from state_store import Address, Block, Entity, Key, UInt256, connect
from state_store_server.proto import blockdb_pb2 as pb
from state_store_server.proto.blockdb_pb2_grpc import ReadServiceStub
from tests.support.servers.grpc import Served

ROUNDS = 5
BLOCKS = 2000
ROWS = 100
HOLDERS = [f"0x{random.Random(n).getrandbits(160):040x}" for n in range(50_000)]
READERS = 32
READ_SECONDS = 5


class Balance(Entity):
    holder: Key[Address]
    amount: UInt256


def synthetic(count):
    dice = random.Random(1)
    return [[(it, dice.getrandbits(80)) for it in dice.sample(HOLDERS, ROWS)] for _ in range(count)]


def in_columns(number, rows):
    holders, amounts = zip(*rows, strict=True)
    columns = [{"name": "holder", "texts": holders}, {"name": "amount", "bigs": map(str, amounts)}]
    return pb.ApplyBlockRequest(
        block={"number": number}, tables=[{"table_id": "balance", "columns": columns}]
    )


def in_rows(number, rows):
    rows = [{"fields": {"holder": {"text": h}, "amount": {"big": str(a)}}} for h, a in rows]
    return pb.ApplyBlockRequest(
        block={"number": number}, tables=[{"table_id": "balance", "rows": rows}]
    )


def packed(requests, size):
    starts = range(0, len(requests), size)
    return [pb.ApplyBlocksRequest(blocks=requests[start : start + size]) for start in starts]


def streamed(server, requests):
    *_, last = server.writes.ApplyBlocks(iter(requests))
    server.writes.WaitWrite(pb.WaitWriteRequest(job_id=last.results[-1].job_id))


def call_by_call(server, requests):
    *_, last = map(server.writes.ApplyBlock, requests)
    server.writes.WaitWrite(pb.WaitWriteRequest(job_id=last.job_id))


def new_store(folder):
    with connect(path := Path(folder, "state.db"), [Balance]) as store:
        store.migrate()
    return path


def in_process(updates, path):
    def give():
        with store.writer() as writer:
            for update in updates:
                writer.apply_block(*update)

    with connect(path, [Balance]) as store:
        return timed(give)[0]


def served(send, requests, path):
    with Served(path) as server:
        server.reads.GetStore(pb.GetStoreRequest())
        return timed(lambda: send(server, requests))[0]


def measure_writes(blocks):
    """Each way starts from inputs that are built already, and ends when all is durable."""
    updates = [
        (Block(number), [Balance(holder=holder, amount=amount) for holder, amount in rows])
        for number, rows in enumerate(blocks)
    ]
    columns, rows = ([form(*it) for it in enumerate(blocks)] for form in (in_columns, in_rows))
    ways = {
        "in-process queue": partial(in_process, updates),
        "ApplyBlocks, 50 to a message, columns": partial(served, streamed, packed(columns, 50)),
        "ApplyBlocks, 50 to a message, rows": partial(served, streamed, packed(rows, 50)),
        "ApplyBlocks, 1 to a message, columns": partial(served, streamed, packed(columns, 1)),
        "ApplyBlock, columns": partial(served, call_by_call, columns),
    }
    seconds = {name: [] for name in ways}
    for number in range(ROUNDS):
        for name in in_turn(list(ways), number):
            with tempfile.TemporaryDirectory() as folder:
                seconds[name].append(ways[name](path := new_store(folder)))
                with connect(path) as store:
                    assert store.summary().tables[0].writes == len(blocks) * ROWS
    print("| Way | Rows a second | Share of the queue's rate |\n|---|--:|--:|")
    for name, figures in seconds.items():
        share = median(seconds["in-process queue"]) / median(figures)
        print(f"| {name} | {len(blocks) * ROWS / median(figures):,.0f} | {share:.2f} |")


def read_for_a_while(address):
    """The seconds of each read, by clients that have a connection each and never pause."""

    async def client(seed):
        dice, seconds = random.Random(seed), []
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        async with grpc.aio.insecure_channel(address, options) as channel:
            await channel.channel_ready()
            get, end = ReadServiceStub(channel).GetRow, time.perf_counter() + READ_SECONDS
            while (start := time.perf_counter()) < end:
                await get(
                    pb.GetRowRequest(table_id="balance", key=[{"text": dice.choice(HOLDERS)}])
                )
                seconds.append(time.perf_counter() - start)
        return seconds

    async def everyone():
        return [it for some in await asyncio.gather(*map(client, range(READERS))) for it in some]

    return asyncio.run(everyone())


def measure_reads(blocks):
    requests = [in_columns(*it) for it in enumerate(blocks)]
    print(
        "\n| Writer | Blocks a second | Reads a second | p50, ms | p99, ms |\n|---|--:|--:|--:|--:|"
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        Served(new_store(folder)) as server,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as readers,
    ):
        streamed(server, packed(requests, 50))
        height = len(requests)

        def write(count):
            nonlocal height
            message = pb.ApplyBlocksRequest()
            for number in range(height, height + count):
                message.blocks.append(requests[number % len(requests)])
                message.blocks[-1].block.number = number
            streamed(server, [message])
            height += count

        for name, count in ("none", 0), ("1 block at a time", 1), ("50 blocks at a time", 50):
            reading, start = readers.submit(read_for_a_while, server.address), time.perf_counter()
            first = height
            while count and not reading.done():
                write(count)
            seconds = reading.result()
            rate, cuts = (height - first) / (time.perf_counter() - start), quantiles(seconds, n=100)
            print(
                f"| {name} | {rate:,.0f} | {len(seconds) / READ_SECONDS:,.0f} "
                f"| {cuts[49] * 1000:.1f} | {cuts[98] * 1000:.1f} |"
            )


if __name__ == "__main__":
    workload = synthetic(BLOCKS)
    measure_writes(workload)
    measure_reads(workload)

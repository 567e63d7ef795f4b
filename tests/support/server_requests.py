"""The synthetic tables that the server's tests use, and short ways to spell requests."""

import math
import time
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum

import grpc
import pytest

from state_store import (
    Address,
    Entity,
    Event,
    Hex,
    Indexed,
    Int256,
    Json,
    Key,
    Record,
    Series,
    UInt256,
    connect,
)
from state_store_server.proto import blockdb_pb2 as pb


class Side(StrEnum):
    BUY = "buy"
    SELL = "sell"


class Score(Entity):
    player: Key[str]
    points: UInt256
    note: str | None = None


class Goal(Event):
    index: Key[int]
    player: Indexed[str]


class Everything(Record):
    id: Key[int]
    part: Key[bytes]
    text: str
    unsigned: UInt256
    signed: Int256
    real: float
    flag: bool
    exact: Decimal
    time: datetime
    address: Address
    hex: Hex
    side: Side
    document: Json
    absent: int | None = None


class TokenTimeDemo(Series):
    id: Key[str]
    value: float


TABLES = [Score, Goal, Everything, TokenTimeDemo]
TIME = datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC)
EVERY_KIND = {
    "id": {"integer": -(2**63)},
    "part": {"binary": b"\0\xff"},
    "text": {"text": "a\0\U0001f600"},
    "unsigned": {"big": str(2**256 - 1)},
    "signed": {"big": str(-(2**255))},
    "real": {"real": -math.inf},
    "flag": {"boolean": False},
    "exact": {"decimal": "0.100000000000000000000000000000000000001"},
    "time": {"time": TIME},
    "address": {"text": "0x" + "a1" * 20},
    "hex": {"text": "0x"},
    "side": {"text": "sell"},
    "document": {"json": f'{{"n":{2**200},"s":"\\u0000","l":[0.1,null]}}'},
    "absent": {},
}


def migrated(path, **settings):
    with connect(path, TABLES, **settings) as store:
        store.migrate()
    return path


def scores(**points):
    rows = [
        {"fields": {"player": {"text": k}, "points": {"big": str(v)}}} for k, v in points.items()
    ]
    return {"table_id": "score", "rows": rows}


def block(number, *tables, wait=True, **header):
    return pb.ApplyBlockRequest(block={"number": number, **header}, tables=tables, wait=wait)


def points(server, player, height=None):
    at = None if height is None else {"height": height}
    found = server.reads.GetRow(pb.GetRowRequest(table_id="score", key=[{"text": player}], at=at))
    return int(found.row.fields["points"].big) if found.HasField("row") else None


def refusal(call, *args, **kwargs):
    """The error of a call that must fail, streaming or not."""
    with pytest.raises(grpc.RpcError) as caught:
        list(call(*args, **kwargs))
    return caught.value


def outcome(call, *args, **kwargs):
    """The status and the error's name of a call that must fail."""
    error = refusal(call, *args, **kwargs)
    return error.code().name, dict(error.trailing_metadata()).get("error-name")


def eventually(probe):
    deadline = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def finished(server, id):
    def probe():
        job = server.jobs.GetWriteJob(pb.WriteJobRequest(job_id=id))
        return job if job.state in (job.DONE, job.FAILED) else None

    return eventually(probe)

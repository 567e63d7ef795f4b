"""Values and blocks, to and from their messages. The store checks that a value suits its field."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from operator import attrgetter
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from state_store import Block, BlockRef, Cursor
from state_store.errors import InvalidValueError
from state_store.fields.encodings import EPOCH, encode_as
from state_store.fields.types import FieldType
from state_store_server.proto import blockdb_pb2 as pb

_BIG = re.compile(r"-?(?:[0-9]{1,400}|(0[xX][0-9a-fA-F]{1,400}))")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,9})?")


def _big(text: str) -> int:
    if not (match := _BIG.fullmatch(text)):
        raise ValueError("expected an integer, in decimal or with 0x")
    return int(text, 16 if match[1] else 10)


def _decimal(text: str) -> Decimal:
    if not _DECIMAL.fullmatch(text):
        raise ValueError("expected a decimal number")
    return Decimal(text)


def _time(time: Timestamp) -> datetime:
    if time.nanos % 1000 or not 0 <= time.nanos < 10**9:
        raise ValueError("expected a time in whole microseconds")
    return EPOCH + timedelta(seconds=time.seconds, microseconds=time.nanos // 1000)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("expected JSON that is not nested so deep") from None


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "big": _big,
    "decimal": _decimal,
    "time": _time,
    "json": _json,
}


def read_value(value: pb.Value, what: str) -> Any:
    """Raises `InvalidValueError`, naming `what`, for text that is not of its kind."""
    kind = value.WhichOneof("kind")
    if kind is None:
        return None
    given = getattr(value, kind)
    if kind == "list":
        return [read_value(item, what) for item in given.values]
    return encode_as(what, _PARSERS[kind], given) if kind in _PARSERS else given


def read_column(column: pb.Column, what: str) -> Sequence[Any]:
    lists = [(field.name, items) for field, items in column.ListFields() if field.name != "name"]
    if len(lists) > 1:
        raise InvalidValueError(f"the column of {what} has both {lists[0][0]} and {lists[1][0]}")
    kind, items = lists[0] if lists else ("", [])
    if kind == "values":
        return [read_value(value, what) for value in items]
    given: list[Any] = items[:]
    return _bigs(given, what) if kind == "bigs" else given


def read_values(values: Sequence[pb.Value], type: FieldType, what: str) -> Sequence[Any]:
    """Read each value, with a shortcut for when all are of the usual kind for the field's type."""
    kind = type.grpc
    if kind in ("text", "integer", "big", "real", "binary"):
        given = list(map(attrgetter(kind), values))
        if all(given):  # a value of another kind reads as this one's zero
            return _bigs(given, what) if kind == "big" else given
    return [read_value(value, what) for value in values]


def _bigs(given: list[str], what: str) -> list[int]:
    # `int` also takes spaces, underscores and non-ASCII digits, so check for those first.
    if (digits := "".join(given)).isascii() and digits.encode().isdigit():
        try:
            return list(map(int, given))
        except ValueError:
            pass
    return [encode_as(what, _big, text) for text in given]


def value_writer(type: FieldType) -> Callable[[pb.Value, Any], None]:
    """A function that puts a value of this type into a message."""
    kind, to_text = type.grpc, type.to_text
    if type.item:
        return partial(_write_list, value_writer(type.item))
    if kind == "time":
        return lambda target, value: target.time.FromDatetime(value)
    if kind in ("text", *_PARSERS) and type.python is not str:
        return lambda target, value: setattr(target, kind, to_text(value))
    return lambda target, value: setattr(target, kind, value)


def _write_list(write: Callable[[pb.Value, Any], None], target: pb.Value, items: list[Any]) -> None:
    target.list.SetInParent()  # or an empty list would be null
    for item in items:
        slot = target.list.values.add()
        if item is not None:
            write(slot, item)


def given(message: Any, field: str) -> Any:
    """An optional field, or None if it is absent."""
    return getattr(message, field) if message.HasField(field) else None


def read_time(message: Any, field: str) -> datetime:
    if not message.HasField(field):
        raise InvalidValueError(f"{field} is missing")
    time: datetime = encode_as(field, _time, getattr(message, field))
    return time


def read_reference(message: Any, field: str) -> BlockRef:
    at = getattr(message, field)
    if (kind := at.WhichOneof("kind")) is None:
        raise InvalidValueError(f"{field} needs a height, a hash or a time")
    reference: BlockRef = read_time(at, kind) if kind == "time" else getattr(at, kind)
    return reference


def optional_reference(message: Any, field: str) -> BlockRef | None:
    return read_reference(message, field) if message.HasField(field) else None


def read_block(block: pb.Block) -> Block:
    if not block.HasField("number"):
        raise InvalidValueError("the block has no number")
    if block.microsecond and not block.HasField("timestamp"):
        raise InvalidValueError(f"block {block.number} has a microsecond, so it needs a timestamp")
    return Block(**{field.name: value for field, value in block.ListFields()})


def write_block(block: Block) -> pb.Block:
    return pb.Block(
        number=block.number,
        hash=block.hash,
        timestamp=block.timestamp,
        parent_hash=block.parent_hash,
        microsecond=block.microsecond,
    )


def read_cursor(message: Any) -> Cursor | None:
    if (cursor := given(message, "cursor")) is None:
        return None
    return Cursor(cursor.key, cursor.value, given(cursor, "height"))

"""The rows inside a saved JSON-RPC or GraphQL reply. Values stay raw, so no number is rounded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import msgspec
from msgspec import Raw

from state_store.errors import InvalidValueError, show
from state_store.jobs.importing.columns import Matcher

Object: TypeAlias = dict[str, Raw]

decode_object = msgspec.json.Decoder(Object).decode
decode_array = msgspec.json.Decoder(list[Raw]).decode

_PAYLOADS = ("result", "params", "data")
_ERRORS = ("error", "errors")
#: Block explorers answer with `status` and `message` in place of `jsonrpc`.
_ENVELOPE = {*_PAYLOADS, *_ERRORS, "id", "extensions", "status", "message"}
_MAX_DEPTH = 16


def opens_with(value: Raw | None, marks: bytes) -> bool:
    """Whether a value's first character is among these, which tells its JSON type."""
    return value is not None and memoryview(value)[0] in marks


def at_path(row: Object, path: str) -> Raw | None:
    name, _, rest = path.partition(".")
    if not rest:
        return row.get(name)
    return at_path(decode_object(row[name]), rest) if opens_with(row.get(name), b"{") else None


def is_reply(document: Object, matcher: Matcher) -> bool:
    """False for a row of the table, even if its fields are called `id` and `data`."""
    names = list(document)
    try:
        used = {names[n] for n in matcher.match(names).fields.values()}
    except InvalidValueError:
        used = set()
    if "jsonrpc" in document:
        return used.isdisjoint(("jsonrpc", *_PAYLOADS))
    if used or not document.keys() <= _ENVELOPE:
        return False
    return document.keys() >= {"status", "message", "result"} or any(
        opens_with(document.get(name), b"[{") for name in (*_PAYLOADS, *_ERRORS)
    )


def rows_of(replies: Iterable[Object]) -> Iterator[Object]:
    """The rows of each reply in turn. Raises `InvalidValueError` if one failed or is unclear."""
    place = None
    for n, reply in enumerate(replies, 1):
        which = f"reply {n}" if n > 1 else "the reply"
        _check_succeeded(reply, which)
        if "method" in reply and opens_with(reply.get("params"), b"{"):
            # A subscription sends each row in a notification of its own.
            if not opens_with(row := decode_object(reply["params"]).get("result"), b"{"):
                raise InvalidValueError(f"{which} is a notification that holds no row; remove it")
            yield decode_object(row or b"")
            continue
        path, items = _one_list(reply, which)
        if (place := place or path) != path:
            raise InvalidValueError(
                f"{which} has its rows in {show(path)}, and the first in {show(place)}; save "
                "the replies to each query in a file of their own"
            )
        for item in items:
            if not opens_with(item, b"{"):
                raise InvalidValueError(
                    f"{which} has {_shown(item)} in {show(path)}, where a row must be an object"
                )
            row_or_edge = decode_object(item)
            edge = path.endswith(".edges") and opens_with(row_or_edge.get("node"), b"{")
            yield decode_object(row_or_edge["node"]) if edge else row_or_edge


def _check_succeeded(reply: Object, which: str) -> None:
    """GraphQL may send some rows beside its errors, and those could be only a part."""
    for name in _ERRORS:
        if name in reply and (error := msgspec.json.decode(reply[name])):
            error = error[0] if isinstance(error, list) else error
            said = error.get("message", error) if isinstance(error, dict) else error
            raise InvalidValueError(f"{which} reports an error, {show(said)}; fetch it again")


def _one_list(reply: Object, which: str) -> tuple[str, list[Raw]]:
    payload = {name: reply[name] for name in _PAYLOADS if name in reply}
    lists = dict(_lists(payload, ()))
    # If any list holds rows, lists of plain values such as column names are ignored.
    possible = {
        path: items for path, items in lists.items() if not items or opens_with(items[0], b"{")
    }
    if any(possible.values()):
        lists = possible
    if len(lists) > 1:
        raise InvalidValueError(
            f"{which} holds several lists, {', '.join(map(show, list(lists)[:5]))}; save the one "
            "with the table's rows by itself"
        )
    if not lists:
        found = "".join(f", but {_shown(value)} as its {name}" for name, value in payload.items())
        raise InvalidValueError(f"{which} holds no list of rows{found}; fetch it again")
    return lists.popitem()


def _lists(values: Object, path: tuple[str, ...]) -> Iterator[tuple[str, list[Raw]]]:
    for name, value in values.items():
        if opens_with(value, b"["):
            yield ".".join((*path, name)), decode_array(value)
        elif opens_with(value, b"{") and len(path) < _MAX_DEPTH:
            yield from _lists(decode_object(value), (*path, name))


def _shown(value: Raw) -> str:
    return show(bytes(value).decode(errors="replace").strip('"'))

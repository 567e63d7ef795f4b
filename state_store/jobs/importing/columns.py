"""Which column of a file holds which field, and which say where a row belongs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from state_store.errors import InvalidValueError, show
from state_store.jobs.importing.request import Request
from state_store.schema.codec import Codec

#: A role is a column that places a row in the chain. These names always mean one, best first.
_SURE = {
    "block_number": ("blocknumber", "blocknum", "blockno", "blockheight", "evtblocknumber"),
    "block_hash": ("blockhash", "evtblockhash"),
    "block_timestamp": ("blocktimestamp", "blocktime", "evtblocktime"),
    "parent_hash": ("blockparenthash", "parentblockhash"),
    "transaction_index": ("transactionindex", "txindex", "evttxindex", "transactionposition"),
    "log_index": ("logindex", "evtindex", "eventindex"),
    "removed": (),
}
#: The roles that order an entity's writes within a block.
ORDER = ("transaction_index", "log_index")
#: These names mean a role unless a field has them. A bare `hash` is usually a transaction's.
_LIKELY = {
    "block_number": ("block", "height", "number"),
    "block_timestamp": ("timestamp", "unixtimestamp", "time", "datetime"),
    "parent_hash": ("parenthash",),
}
#: In a file of block headers, these names mean a role even if a field has them.
_OF_HEADERS = _LIKELY | {"block_hash": ("hash",)}
_SAMPLE_TIMES = ("timeat", "timestamp", "time", "datetime", "date", "indexlevel0", "unnamed0")
#: A series file with one of these columns has a sample in each row, not a column for each id.
_NOT_IDS = {"price", "amount", "symbol", "token", "tokenid", "asset", "ticker"}
#: What an export calls a block's columns when fields have their names, and the mark of a delete.
_EXPORTED = {f"_{role}": role for role in ("block_number", "block_timestamp", "deleted")}
_NOISE = re.compile(r"[\W_]+")


class Match(NamedTuple):
    """The position in a file of the column for each field and each role."""

    fields: dict[str, int]
    roles: dict[str, int]
    #: The columns of a series file that has one for each id.
    ids: tuple[int, ...] = ()


def fold(name: str) -> str:
    return _NOISE.sub("", name).casefold()


def resolve(name: str, known: Sequence[str], refusal: str) -> str:
    """The known name that a user means by `name`. `refusal` starts the error if there is none."""
    if name in known:
        return name
    for it in known:
        if fold(name) in (fold(it), *_SURE.get(it, ())):
            return it
    raise InvalidValueError(f"{refusal} takes {', '.join(known)}")


class Matcher:
    """Matches a table to the headers of a job's files."""

    def __init__(self, codec: Codec, request: Request) -> None:
        self._codec, self._ignore, self._set = codec, request.ignore, request.values
        #: Whether rows need no block number.
        self._one_height = request.first is not None and request.first == request.last
        self._roles = [*_SURE] if codec.declaration.in_blocks else []
        known = list(dict.fromkeys([*codec.fields, *self._roles]))
        self._mapping = {
            resolve(name, known, f"cannot map {show(name)}: {codec.name}"): column
            for name, column in request.mapping.items()
        }
        for name in self._set:
            if name in self._mapping:
                raise InvalidValueError(f"{name} is both set and mapped; give one or the other")

    @property
    def nested(self) -> list[str]:
        """The mapped columns that may be paths into a row's objects, like `transaction.id`."""
        return [column for column in self._mapping.values() if "." in column]

    def familiar(self, names: Sequence[str]) -> int:
        """How many of these names mean something, which tells a header from a title."""
        words = [*self._codec.fields, *self._mapping.values(), *self._roles]
        return len({*map(fold, words)} & {*map(fold, names)})

    def match(self, names: Sequence[str]) -> Match:
        """Raises `InvalidValueError` for a column that is missing, or that is there twice."""
        codec = self._codec
        ignored = {fold(name) for name in self._ignore}
        free = {n: name for n, name in enumerate(names) if fold(name) not in ignored}
        exported = {_EXPORTED[name]: n for n, name in free.items() if name in _EXPORTED}
        free = {n: name for n, name in free.items() if name not in _EXPORTED}
        mapped = {name: _mapped(names, name, column) for name, column in self._mapping.items()}
        fields = {
            name: n
            for name in codec.fields
            if (n := mapped[name] if name in mapped else _find(free, *_names(name))) is not None
        }
        # A column that is mapped to another field is not a set field's, whatever its name.
        fields = {
            it: n for it, n in fields.items() if it not in self._set or n not in mapped.values()
        }
        spare = {
            n: name for n, name in free.items() if n not in {*fields.values(), *mapped.values()}
        }
        if codec.kind == "series" and (wide := self._series(names, fields, spare)):
            return wide
        roles = self._find_roles(free, spare, mapped | exported) if self._roles else {}
        if "deleted" in exported:
            if codec.kind != "entity":
                raise InvalidValueError(f"it has a column _deleted, but {codec.name} is no entity")
            roles["deleted"] = exported["deleted"]
        unused = {fold(name): name for n, name in spare.items() if n not in roles.values()}
        for name, field in codec.fields.items():
            if name in fields or name in self._set:
                continue
            if not field.optional:
                raise _missing(names, name, f"map one, as {name}=COLUMN, or set {name}=VALUE")
            if near := get_close_matches(fold(name), unused, 1, 0.8):
                column = unused[near[0]]
                raise _missing(names, name, f"map {name}={column}, or ignore {show(column)}")
        if self._roles and "block_number" not in roles and not self._one_height:
            advice = "map one, as block_number=COLUMN, or give one height as both first and last"
            raise _missing(names, "the block number", advice)
        if not (fields or roles):
            raise _missing(names, "any field", "map one, as FIELD=COLUMN")
        return Match(fields, roles)

    def _find_roles(
        self, free: dict[int, str], spare: dict[int, str], mapped: dict[str, int]
    ) -> dict[str, int]:
        folded = {*map(fold, free.values())}
        # A snapshot of state has no blocks, whatever its fields are called.
        snapshot = self._one_height and self._codec.kind == "entity"
        headers = {"hash", "parenthash"} <= folded and "blockhash" not in folded and not snapshot
        # In a file of anything but logs, `removed` may well say something about the row's subject.
        logs = self._codec.kind == "event" or folded & {*_SURE["log_index"], *_SURE["block_hash"]}
        roles = {}
        for role in self._roles:
            found = mapped.get(role)
            if found is None:
                found = _find(spare if snapshot and role not in ORDER else free, *_SURE[role])
            if found is None and headers:
                found = _find(free, *_OF_HEADERS.get(role, ()))
            if found is None:
                found = _find(spare, *_LIKELY.get(role, ()))
            if found is None and role == "removed" and logs:
                found = _find(spare, "removed")
            if found is not None and (role not in ORDER or self._codec.kind == "entity"):
                roles[role] = found
        return roles

    def _series(
        self, names: Sequence[str], fields: dict[str, int], spare: dict[int, str]
    ) -> Match | None:
        """Find the time column, and return a match if each of the others stands for an id."""
        if "time_at" not in fields:
            time = _find(spare, *_SAMPLE_TIMES)
            if time is None and 0 in spare and not names[0].strip():
                time = 0  # pandas leaves its index unnamed
            if time is not None:
                fields["time_at"] = time
                del spare[time]
            elif "time_at" not in self._set:
                raise _missing(names, "the time", "name it time, or map it, as time_at=COLUMN")
        ids = tuple(n for n, name in spare.items() if name.strip())
        if {*fields, *self._set} != {"time_at"} or self._codec.table.width > 1 or not ids:
            return None
        if _NOT_IDS & {fold(names[n]) for n in ids}:
            return None
        for n in ids:
            if [names[other].strip() for other in ids].count(names[n].strip()) > 1:
                raise InvalidValueError(f"two columns are named {show(names[n])}; remove one")
        return Match(fields, {}, ids)


def _names(field: str) -> tuple[str, ...]:
    """A field that is named after a log's place is also found under that role's usual names."""
    return (field, *_SURE[field]) if field in ORDER else (field,)


def _find(columns: Mapping[int, str], *wanted: str) -> int | None:
    """The column with the first of these names that there is. An exact spelling settles a tie."""
    for name in wanted:
        alike = [n for n, it in columns.items() if fold(it) == fold(name)]
        found = [n for n in alike if columns[n] == name] or alike
        if len(found) > 1:
            both = " and ".join(show(columns[n]) for n in found[:2])
            raise InvalidValueError(f"the columns {both} mean the same; remove or rename one")
        if found:
            return found[0]
    return None


def _mapped(names: Sequence[str], name: str, column: str) -> int:
    if (found := _find(dict(enumerate(names)), column)) is None:
        raise _missing(names, name, f"it is mapped to {show(column)}, which is not among them")
    return found


def _missing(names: Sequence[str], what: str, advice: str) -> InvalidValueError:
    listed = ", ".join(map(show, names[:30])) + (", ..." if len(names) > 30 else "")
    return InvalidValueError(f"there is no column for {what} among {listed}; {advice}")

"""Queries as index ranges. Each names its index, so no plan depends on the data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from state_store.storage import Closed, Lookup, Query, Scan, Seek, SeekEach, StoredRow
from state_store_mongodb.documents import Document, TableLayout, field_of, rows_of
from state_store_mongodb.scans import run_scans

T = TypeVar("T")

#: Keeps a request well under 16 MB with the longest keys.
_KEYS_PER_REQUEST = 2000
_WHOLE_BATCH = 2**31 - 1
#: With this many keys at one height, a request of their own is quicker than a join.
_KEYS_WORTH_A_REQUEST = 8


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[i : i + _KEYS_PER_REQUEST] for i in range(0, len(items), _KEYS_PER_REQUEST))


def closed_by(keys: Sequence[str], height: int) -> Document:
    # The bound on `_lower` is implied, and keeps the index range off later history.
    return {"_key": {"$in": keys}, "_lower": {"$lte": height}, "_upper": {"$lte": height}}


class Reader:
    """Answers one store's queries through `fetch`, which runs a command in some snapshot."""

    def __init__(
        self, head: Document, fetch: Callable[[Document], list[Document]], *, skips: bool
    ) -> None:
        self._head = head
        self._fetch = fetch
        self._skips = skips

    def answer(self, queries: Sequence[Query]) -> list[list[StoredRow]]:
        scans = [self._resolved(query) for query in queries if isinstance(query, Scan)]
        scanned = iter(run_scans(self._head, scans, self._find))
        return [
            rows_of(next(scanned), query.columns or list(query.table.positions))
            if isinstance(query, Scan)
            else self._rows(query)
            for query in queries
        ]

    def _resolved(self, scan: Scan) -> Scan:
        if not isinstance(scan.first, Scan):
            return scan
        first = self._value(scan.first)
        return replace(scan, first=first, limit=0 if first is None else scan.limit)

    def _rows(self, query: Query) -> list[StoredRow]:
        table, layout = query.table, TableLayout(self._head, query.table)
        names: Sequence[str] = layout.names
        found: list[Document] = []
        match query:
            case Lookup(_, keys, index):
                hint = field_of(index) if index else "_id_"
                for some in chunks(keys):
                    where = {hint: {"$in": layout.places(some)}} if index else layout.exactly(some)
                    found += self._find(layout, where, hint, names)
            case Seek(_, keys, height, forward):
                names = (*table.id, "_lower") if forward else names
                if (at := self._value(height)) is not None:
                    found = self.seek(layout, layout.places(keys), at, names, forward=forward)
            case SeekEach(_, keys):
                found = self._seek_each(layout, keys)
            case Closed(_, keys, height):
                names = (*table.id, "_count")
                group: Document = {name: {"$first": f"${name}"} for name in table.id}
                group["_id"] = "$_key"
                group["_count"] = {"$sum": {"$toInt": {"$lt": ["$_lower", "$_upper"]}}}
                for some in chunks(layout.places(keys)):
                    stages = [{"$match": closed_by(some, height)}, {"$group": group}]
                    found += self._aggregate(layout, stages)
        return rows_of(found, names)

    def seek(
        self,
        layout: TableLayout,
        keys: Sequence[str],
        height: int,
        names: Sequence[str],
        *,
        forward: bool = False,
    ) -> list[Document]:
        """Each key's nearest row at or below a height, or above it, with at least those fields."""
        bound, way = ({"$gt": height}, 1) if forward else ({"$lte": height}, -1)
        order = {"_key": way, "_lower": way}
        found: list[Document] = []
        if len(keys) == 1 or not self._skips:
            for key in keys:
                where = {"_key": key, "_lower": bound}
                found += self._find(layout, where, "_versions", names, sort=order, limit=1)
            return found
        # The server runs `$first` after this sort as one index seek for each key.
        nearest: list[Document] = [
            {"$sort": order},
            {"$group": {"_id": "$_key", "row": {"$first": "$$ROOT"}}},
        ]
        for some in chunks(keys):
            match = {"$match": {"_key": {"$in": some}, "_lower": bound}}
            found += [each["row"] for each in self._aggregate(layout, [match, *nearest])]
        return found

    def _seek_each(self, layout: TableLayout, pairs: Sequence[tuple[Any, ...]]) -> list[Document]:
        keys_at: dict[int, list[str]] = defaultdict(list)
        for *id, height in pairs:
            keys_at[height].append(layout.place(id))
        found: list[Document] = []
        rest: list[Document] = []
        for height, keys in keys_at.items():
            if self._skips and len(keys) >= _KEYS_WORTH_A_REQUEST:
                found += self.seek(layout, keys, height, layout.names)
            else:
                rest += [{"key": key, "height": height} for key in keys]
        tests = [{"$eq": ["$_key", "$$key"]}, {"$lte": ["$_lower", "$$height"]}]
        join = {
            "from": layout.collection,
            "let": {"key": "$key", "height": "$height"},
            "pipeline": [
                {"$match": {"$expr": {"$and": tests}}},
                {"$sort": {"_key": -1, "_lower": -1}},
                {"$limit": 1},
                {"$project": {"_id": 0} | dict.fromkeys(layout.names, 1)},
            ],
            "as": "row",
        }
        for some in chunks(rest):
            stages = [{"$documents": some}, {"$lookup": join}, {"$unwind": "$row"}]
            command = {"aggregate": 1, "pipeline": stages, "cursor": {"batchSize": _WHOLE_BATCH}}
            found += [each["row"] for each in self._fetch(command)]
        return found

    def _value(self, value: Any) -> Any:
        if isinstance(value, Scan):
            return next((row[0] for row in self.answer([value])[0]), None)
        return value

    def _find(
        self, layout: TableLayout, where: Document, hint: str, names: Sequence[str], **more: object
    ) -> list[Document]:
        return self._fetch(
            {
                "find": layout.collection,
                "filter": where,
                "hint": hint,
                "projection": {"_id": 0} | dict.fromkeys(names, 1),
                "batchSize": _WHOLE_BATCH,
                **more,
            }
        )

    def _aggregate(self, layout: TableLayout, stages: list[Document]) -> list[Document]:
        return self._fetch(
            {
                "aggregate": layout.collection,
                "pipeline": stages,
                "hint": "_versions",
                "cursor": {"batchSize": _WHOLE_BATCH},
            }
        )

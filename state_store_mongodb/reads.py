"""Queries as index ranges. Each names its index, so no plan depends on the data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from state_store.storage import Closed, Lookup, Query, Scan, Seek, StoredRow
from state_store_mongodb.documents import Document, TableLayout, field_of, rows_of, tagged_fields
from state_store_mongodb.order import END

T = TypeVar("T")

#: Keeps a request well under 16 MB with the longest keys.
_KEYS_PER_REQUEST = 2000
_WHOLE_BATCH = 2**31 - 1


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[i : i + _KEYS_PER_REQUEST] for i in range(0, len(items), _KEYS_PER_REQUEST))


def closed_by(keys: Sequence[str], height: int) -> Document:
    # The bound on `_lower` is implied, and keeps the index range off later history.
    return {"_key": {"$in": keys}, "_lower": {"$lte": height}, "_upper": {"$lte": height}}


class Reader:
    """Answers one store's queries through `fetch`, which runs a command in some snapshot."""

    def __init__(
        self, store: str, fetch: Callable[[Document], list[Document]], *, skips: bool
    ) -> None:
        self._store = store
        self._fetch = fetch
        self._skips = skips

    def rows(self, query: Query) -> list[StoredRow]:
        table, layout = query.table, TableLayout(self._store, query.table)
        names: Sequence[str] = layout.names
        found: list[Document] = []
        match query:
            case Lookup(_, keys, index):
                hint = field_of(index) if index else "_id_"
                for some in chunks(keys):
                    where = {hint: {"$in": layout.places(some)}} if index else layout.exactly(some)
                    found += self._find(layout, where, hint, names)
            case Scan():
                names = query.columns or names
                found = self._scan(layout, query, names)
            case Seek(_, keys, height, forward):
                names = (*table.id, "_lower") if forward else names
                if (at := self._value(height)) is not None:
                    found = self.seek(layout, layout.places(keys), at, names, forward=forward)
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

    def _scan(self, layout: TableLayout, scan: Scan, names: Sequence[str]) -> list[Document]:
        first = self._value(scan.first)
        if scan.limit < 1 or (first is None and scan.first is not None):
            return []
        index, lead, after = scan.index, scan.equal, scan.after
        field, hint = "_id", "_id_"
        where: Document = {}
        if index and index.only == "live":
            field, hint, where = "_key", "_live", {"_live": True}
        elif index and index.only:
            field = hint = field_of(index)
        elif index:
            # Rows with one value of a field are in the order of their primary key.
            name, (value,), lead = index.columns[0], lead, ()
            if after and name in (primary := layout.table.primary):
                after = (*after[: primary.index(name)], value, *after[primary.index(name) :])
            if name in tagged_fields(layout.table):
                hint, where = "_tags", {"_tags": {name: value}}
            else:
                where = {name: value}
        if None in lead:
            return []
        low = layout.place(lead if first is None else (*lead, first))
        high = layout.place(lead if scan.last is None else (*lead, scan.last)) + END
        if after and scan.reverse:
            high = layout.place((*lead, *after))
        elif after:
            low = layout.place((*lead, *after)) + END
        where[field] = {"$gte": low, "$lt": high}
        if (
            layout.has_heights
            and not index
            and layout.key_columns == layout.table.primary[: len(lead)]
        ):
            where["_key"] = layout.place(lead)  # one key's history is on one shard
        order = {field: -1 if scan.reverse else 1}
        return self._find(layout, where, hint, names, sort=order, limit=scan.limit)

    def _value(self, value: Any) -> Any:
        if isinstance(value, Scan):
            return next((row[0] for row in self.rows(value)), None)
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

"""A commit's writes as bulk operations, in as few requests as their order allows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from pymongo import DeleteMany, InsertOne, ReplaceOne, UpdateMany, UpdateOne

from state_store.storage import End, Erase, Insert, Trim, Upsert, Write
from state_store.storage.versions import holds
from state_store_mongodb.documents import Document, TableLayout
from state_store_mongodb.order import END, spell
from state_store_mongodb.places import moving
from state_store_mongodb.reads import Reader, chunks, closed_by

Operation: TypeAlias = (
    InsertOne[Document] | ReplaceOne[Document] | UpdateOne | UpdateMany | DeleteMany
)


def requests(
    head: Document, writes: Sequence[Write], reader: Reader
) -> Iterator[tuple[str, Sequence[Operation]]]:
    """Collections with operations that may run in any order. Send each before taking the next."""
    for together in _rounds(writes):
        # One command to a request: the driver would go on to a second after the first had failed,
        # and report only that the transaction is gone.
        commands: dict[tuple[str, type[Operation]], list[Operation]] = defaultdict(list)
        for write in together:
            layout = TableLayout(head, write.table)
            for operation in _operations(layout, write, reader):
                commands[layout.collection, type(operation)].append(operation)
        for (collection, _), operations in commands.items():
            yield from ((collection, some) for some in chunks(operations))


def _rounds(writes: Sequence[Write]) -> list[list[Write]]:
    """Group writes so that each group has at most one for a table, and tables keep their order.

    The groups are counted from the end, which puts every table's final insert in the same one.
    """
    later: Counter[str] = Counter()
    rounds: dict[int, list[Write]] = defaultdict(list)
    for write in reversed(writes):
        rounds[later[write.table.name]].append(write)
        later[write.table.name] += 1
    return list(rounds.values())[::-1]


def _operations(layout: TableLayout, write: Write, reader: Reader) -> Iterator[Operation]:
    match write:
        case Insert(_, values):
            yield from map(InsertOne, layout.documents(values))
        case Upsert(_, values, add):
            for document in layout.documents(values):
                where: Document = {n: document.pop(n) for n in ("_id", "_key") if n in document}
                if add:
                    change = {"$inc": {add: document.pop(add)}, "$set": document}
                    yield UpdateOne(where, change, upsert=True)
                else:
                    yield ReplaceOne(where, where | document, upsert=True)
        case Erase():
            yield from _erase(layout, write)
        case End():
            yield from _end(layout, write, reader)
        case Trim(_, keys, height):
            for some in chunks(layout.places(keys)):
                yield DeleteMany(closed_by(some, height), hint="_versions")


def _erase(layout: TableLayout, erase: Erase) -> Iterator[Operation]:
    table, keys, span = erase.table, erase.keys, erase.span
    if keys is not None and table.id == table.primary:
        yield from (DeleteMany(layout.exactly(some), hint="_id_") for some in chunks(keys))
    elif keys is not None and layout.has_heights:
        heights = {"_lower": {"$gte": span[0], "$lte": span[1]}} if span else {}
        for some in chunks(layout.places(keys)):
            yield DeleteMany({"_key": {"$in": some}, **heights}, hint="_versions")
    else:
        low, high = (spell(span[:1]), spell(span[1:])) if span else ("", "")
        for lead in [layout.prefix] if keys is None else layout.places(keys):
            yield DeleteMany({"_id": {"$gte": lead + low, "$lt": lead + high + END}}, hint="_id_")


def _end(layout: TableLayout, end: End, reader: Reader) -> Iterator[Operation]:
    uppers = dict(zip(layout.places(end.keys), end.uppers, strict=True))
    if end.live:
        for some in chunks(list(uppers)):
            where = {"_key": {"$in": some}, "_live": True, "_lower": {"$lte": end.height}}
            yield UpdateMany(where, _ending(layout, some, uppers), hint="_live")
        return
    ids = {}
    for row in reader.seek(layout, list(uppers), end.height, ("_key", "_lower", "_upper")):
        key, old = row["_key"], row.get("_upper")
        if holds(old, end.height) and old != uppers[key]:
            ids[key] = key + spell([row["_lower"]])
    for some in chunks(list(ids)):
        where = {"_key": {"$in": some}, "_id": {"$in": [ids[key] for key in some]}}
        yield UpdateMany(where, _ending(layout, some, uppers), hint="_id_")


def _ending(
    layout: TableLayout, keys: Sequence[str], uppers: Mapping[str, int | None]
) -> list[Document]:
    """Gives each key its own upper in one statement, since a router sends statements one by one."""
    heights = [uppers[key] for key in keys]
    upper = {"$arrayElemAt": [heights, {"$indexOfArray": [keys, "$_key"]}]}
    stages: list[Document] = [
        {"$set": {"_upper": {"$ifNull": [upper, "$$REMOVE"]}}},
        {"$set": {"_live": {"$cond": [{"$isNumber": "$_upper"}, "$$REMOVE", True]}}},
    ]
    if layout.declared:
        stages.append(moving(layout.prefix, layout.declared, max(it or 0 for it in heights)))
    return stages

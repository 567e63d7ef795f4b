"""The commands that read rows and the feed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import groupby
from typing import Annotated, Any

import typer

from state_store.blocks import BlockRef
from state_store.cli import output
from state_store.cli.arguments import (
    At,
    Json,
    Limit,
    Namespace,
    TableName,
    Url,
    offering_covered,
    optional_reference,
    reading,
    table_named,
    to_key,
    to_prefix,
    to_reference,
    to_time,
)
from state_store.errors import InvalidValueError
from state_store.fields.text import exact_json
from state_store.results import Change, Committed
from state_store.schema.codec import codec_of, to_dict
from state_store.store import Store

Key = Annotated[list[str], typer.Argument(metavar="KEY", help="One argument for each id column.")]


def get(
    url: Url,
    table: TableName,
    key: Key,
    at: At = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Print one row, now or as of a block."""
    with reading(url, namespace) as store:
        cls = table_named(store, table)
        if at is None:
            row = store.get_current(cls, to_key(cls, key))
        else:
            when = to_time(at) if cls.__kind__ == "series" else to_reference(at)
            row = store.get_as_of(cls, to_key(cls, key), when)
    if json:
        output.write_json(row and to_dict(row))
    elif row is None:
        output.write("No such row.")
    else:
        output.write_fields(to_dict(row))


def list_rows(
    url: Url,
    table: TableName,
    prefix: Annotated[
        list[str] | None, typer.Argument(metavar="PREFIX", help="Leading id columns.")
    ] = None,
    at: At = None,
    start: Annotated[
        int | None,
        typer.Option("--from", min=0, metavar="HEIGHT", help="Leave out events below it."),
    ] = None,
    limit: Limit = 100,
    after: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY", help="Start past this key (once for each column), or events' height."
        ),
    ] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Go from the end.")] = False,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Print a page of rows in key order, or of events by height."""
    with reading(url, namespace) as store:
        cls, block = table_named(store, table), optional_reference(at)
        header = list(codec_of(cls).fields)
        if cls.__kind__ == "event":
            if prefix:
                raise InvalidValueError(f"{table} holds events, which are listed by height alone")
            header.insert(0, "_block")
            with offering_covered(store, cls):
                rows, following = _events(store, cls, start, block, limit, after, reverse)
        elif start is not None:
            raise InvalidValueError(f"--from is for events, and {table} holds none")
        else:
            lead, key = to_prefix(cls, prefix or ()), to_key(cls, after) if after else None
            page = (
                store.list_current(cls, lead, limit=limit, after=key, reverse=reverse)
                if block is None
                else store.list_as_of(cls, block, lead, limit=limit, after=key, reverse=reverse)
            )
            rows = list(map(to_dict, page.rows))
            following = None if page.next is None else list(_key_of(cls, rows[-1]).values())
    output.write_page(json, header, rows, following)


def _events(
    store: Store,
    cls: type[Any],
    first: int | None,
    last: BlockRef | None,
    limit: int,
    after: Sequence[str] | None,
    reverse: bool,
) -> tuple[list[dict[str, Any]], list[Any] | None]:
    """A page of events. It ends with a whole block, so the next page can start at a height."""
    if after:
        height = to_reference(after[0])
        if len(after) > 1 or not isinstance(height, int):
            raise InvalidValueError("for events, --after takes one height")
        top = store.tip() if last is None else store.resolve_block_number(last)
        if height == ((first or 0) if reverse else top):
            return [], None
        first, last = (first, height - 1) if reverse else (max(height + 1, first or 0), last)
    rows: list[dict[str, Any]] = []
    events = store.events(cls, first, last, reverse=reverse)
    for number, group in groupby(events, lambda event: event[0].number):
        if len(rows) >= limit:
            return rows, [rows[-1]["_block"]]
        rows += ({"_block": exact_json(number), **to_dict(row)} for _, row in group)
    return rows, None


def history(
    url: Url,
    table: TableName,
    key: Key,
    first: Annotated[
        str | None, typer.Option(metavar="BLOCK", help="The first block (default: oldest kept).")
    ] = None,
    last: Annotated[
        str | None,
        typer.Option("--last", "--at", metavar="BLOCK", help="The last block (default: the tip)."),
    ] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Newest first.")] = False,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Print a key's versions, or a series' samples, oldest first."""
    with reading(url, namespace) as store:
        cls = table_named(store, table)
        codec, wanted = codec_of(cls), to_key(cls, key)
        fields = [name for name in codec.fields if name not in codec.table.id]
        items: Iterable[dict[str, Any]]
        if cls.__kind__ == "series":
            start = to_time(first) if first else datetime.min.replace(tzinfo=UTC)
            end = to_time(last) if last else datetime.max.replace(tzinfo=UTC)
            samples = (
                _newest_samples(store, cls, to_prefix(cls, key), start, end)
                if reverse
                else store.series(cls, wanted, start, end)
            )
            items = map(to_dict, samples)
            header, rows = fields, ([item[name] for name in fields] for item in items)
        else:
            items = (
                {"lower": exact_json(lower), "upper": exact_json(upper), "row": to_dict(row)}
                for row, lower, upper in store.history(
                    cls,
                    wanted,
                    optional_reference(first),
                    optional_reference(last),
                    reverse=reverse,
                )
            )
            header = ["_lower", "_upper", *fields]
            rows = ([it["lower"], it["upper"], *map(it["row"].get, fields)] for it in items)
        if json:
            output.write_json_array(items)
        else:
            output.write_table(header, rows)


def _newest_samples(
    store: Store, cls: type[Any], key: tuple[Any, ...], start: datetime, end: datetime
) -> Iterator[Any]:
    where = dict(zip(codec_of(cls).table.id, key, strict=True))
    where |= {"time_at__gte": start, "time_at__lte": end}
    after = None
    while True:
        rows, after = store.find(cls, where, order_by="-time_at", after=after)
        yield from rows
        if after is None:
            return


def diff(
    url: Url,
    table: TableName,
    a: Annotated[str, typer.Argument(metavar="A", help="A height, a hash or an ISO time.")],
    b: Annotated[
        str | None, typer.Argument(metavar="B", help="Another (default: the tip).")
    ] = None,
    at: Annotated[str | None, typer.Option(metavar="BLOCK", help="B, as an option.")] = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Print the rows that differ between two blocks."""
    if b is not None and at is not None:
        raise typer.BadParameter("give B or --at, not both")
    with reading(url, namespace) as store:
        cls, second = table_named(store, table), optional_reference(at if b is None else b)
        changes = store.diff(cls, to_reference(a), (store.tip() or 0) if second is None else second)
        items = (_change(cls, change) for change in changes)
        if json:
            output.write_json_array(items)
        else:
            header = [*codec_of(cls).table.id, "change", "field", "before", "after"]
            output.write_table(header, (line for item in items for line in _lines(**item)))


def _change(cls: type[Any], change: Change[Any]) -> dict[str, Any]:
    before, after = (row and to_dict(row) for row in (change.before, change.after))
    return {"key": _key_of(cls, before or after or {}), "before": before, "after": after}


def _lines(
    key: dict[str, Any], before: dict[str, Any] | None, after: dict[str, Any] | None
) -> Iterator[list[Any]]:
    """A line for each field that differs, and at least one for the row."""
    what = "changed" if before and after else "added" if after else "removed"
    old, new = before or {}, after or {}
    names = [name for name in old | new if name not in key and old.get(name) != new.get(name)]
    for name in names:
        yield [*key.values(), what, name, old.get(name), new.get(name)]
    if not names:
        yield [*key.values(), what, None, None, None]


def _key_of(cls: type[Any], row: dict[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in codec_of(cls).table.id}


def watch(
    url: Url,
    tables: Annotated[
        list[str] | None,
        typer.Argument(metavar="TABLE", help="Only commits that change these."),
    ] = None,
    after: Annotated[
        int | None,
        typer.Option(metavar="POSITION", help="Resume after it; 0 is the start (default: now)."),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="End after this long with no item.")
    ] = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Print commits and reverts as they happen."""
    with reading(url, namespace) as store:
        entities = [table_named(store, name) for name in tables] if tables else None
        for item in store.subscribe(entities, after=after, timeout=timeout):
            if json:
                output.write_json(exact_json({"kind": type(item).__name__.lower(), **asdict(item)}))
            elif isinstance(item, Committed):
                heights = f"{item.first} to {item.last}" if item.first < item.last else item.last
                changed = ", ".join(item.entities) or "no rows"
                output.write(f"{item.position}  committed {heights}: {changed}")
            else:
                output.write(f"{item.position}  reverted to {item.to}")

"""A scan as ranges of the server's indexes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from state_store.errors import NotMigratedError
from state_store.storage import Index, Scan
from state_store.storage.conditions import ALWAYS, is_null, terms
from state_store_mongodb.documents import Document, TableLayout, field_of
from state_store_mongodb.order import END, NULL, spell
from state_store_mongodb.places import PLACES, name_of, spell_anchor


class Range(NamedTuple):
    """The documents whose `field` is from `low` up to, not at, `high`, and that match `also`."""

    hint: str
    field: str
    low: str
    high: str
    also: Document
    #: The field that orders documents which are equal in `field`.
    then: str | None = None


def ranges_of(layout: TableLayout, scan: Scan, tagged: Collection[str]) -> list[Range]:
    """The ranges that hold a scan's rows, in the order in which it takes them."""
    index = scan.index
    if index and index.fields:
        if name_of(index) in layout.declared:
            return [_declared(layout, scan, index)]
        return [_of_format_1(layout, scan, index, tagged)]
    if index and not index.only:
        return _by_key(layout, scan)
    low, high = _bounds(layout.place, scan)
    if index and index.only == "live":
        return [Range("_live", "_key", low, high, {"_live": True})]
    if index:
        return [Range(field_of(index), field_of(index), low, high, {})]
    also = {}
    if layout.has_heights and layout.key_columns == layout.table.primary[: len(scan.equal)]:
        also["_key"] = layout.place(scan.equal)  # one key's history is on one shard
    return [Range("_id_", "_id", low, high, also)]


def _bounds(place: Callable[[Sequence[Any]], str], scan: Scan) -> tuple[str, str]:
    lead = scan.equal
    below, above = (scan.until, scan.after) if scan.reverse else (scan.after, scan.until)
    low = place(lead if scan.first is None else (*lead, scan.first))
    high = place(lead if scan.last is None else (*lead, scan.last)) + END
    return (
        max(low, place((*lead, *below)) + END) if below else low,
        min(high, place((*lead, *above))) if above else high,
    )


def _declared(layout: TableLayout, scan: Scan, index: Index) -> Range:
    count = len(layout.declared[name_of(index)])

    def place(values: Sequence[Any]) -> str:
        if index.only != "closed":
            return layout.prefix + spell_anchor(None) + spell(values)
        # The last column, `_upper`, is not spelt: those before it tell all versions apart.
        return layout.prefix + spell_anchor(values[0]) + spell(values[1 : count + 1])

    low, high = _bounds(place, scan)
    for column in index.columns[len(scan.equal) :][:1]:
        if is_null(column, negated=True) in terms(scan.where or ALWAYS):
            low = max(low, place(scan.equal) + NULL + END)
    return Range(PLACES, f"{PLACES}.{name_of(index)}", low, high, {})


def _by_key(layout: TableLayout, scan: Scan) -> list[Range]:
    """Events by id and then by height, which the index of versions has as two fields."""
    width = layout.table.width

    def of_one_key(key: str, heights: Document) -> Range:
        also = {"_key": key, "_lower": heights} if heights else {"_key": key}
        return Range("_versions", "_key", key, key + END, also, "_lower")

    past, short_of = ("$lt", "$gt") if scan.reverse else ("$gt", "$lt")
    if len(scan.equal) >= width:
        tests = [("$eq", scan.equal[width:]), (past, scan.after), (short_of, scan.until)]
        heights = {test: values[0] for test, values in tests if values}
        heights |= {
            t: it for t, it in [("$gte", scan.first), ("$lte", scan.last)] if it is not None
        }
        return [of_one_key(layout.place(scan.equal[:width]), heights)]
    free = width - len(scan.equal)
    keys = replace(scan, after=scan.after[:free])
    if len(scan.until) > free:
        # It may go on to the end of the first value that it should stop at.
        keys = replace(keys, until=(), **{"first" if scan.reverse else "last": scan.until[0]})
    ranges = [Range("_versions", "_key", *_bounds(layout.place, keys), {}, "_lower")]
    if len(scan.after) > free:
        low, high = _bounds(layout.place, replace(keys, after=()))
        if low <= (key := layout.place((*scan.equal, *keys.after))) < high:
            ranges.insert(0, of_one_key(key, {past: scan.after[free]}))
    return ranges


def _of_format_1(layout: TableLayout, scan: Scan, index: Index, tagged: Collection[str]) -> Range:
    """Format 1 has no places. It tags each event with the values of its indexed fields."""
    name, primary, after = name_of(index), layout.table.primary, scan.after
    if name not in tagged or len(scan.equal) != 1 or scan.until:
        raise NotMigratedError(f"{layout.table.name} has no index on {name} yet; call migrate()")
    (value,) = scan.equal
    # Rows with one value of a field are in the order of their primary key.
    if after and name in primary:
        after = (*after[: primary.index(name)], value, *after[primary.index(name) :])
    low, high = _bounds(layout.place, replace(scan, equal=(), after=after))
    return Range("_tags", "_id", low, high, {"_tags": {name: value}})

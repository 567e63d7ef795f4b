"""Declared indexes, which all share one wildcard index so that none of them needs DDL.

A row's `_places` has a text for each index of its table, which sorts as that index does:

    <store>/<table>/<anchor>:<the values of the index's columns>

Only a closed version has an anchor. So an entity's live and closed indexes are two ranges under
one name, and a version moves between them by a change of that part alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from state_store.limits import MAX_HEIGHT
from state_store.storage import Index, Table
from state_store.storage.versions import anchor
from state_store_mongodb.order import spell

PLACES = "_places"
#: The columns of each declared index of one table, by the name of its place.
Declared: TypeAlias = Mapping[str, Sequence[str]]


def name_of(index: Index) -> str:
    return "+".join(index.fields)


def declared_in(table: Table) -> Declared:
    return {name_of(it): it.columns for it in table.indexes if it.fields and it.only != "closed"}


def spell_anchor(height: int | None) -> str:
    """The server can spell a number only in decimal. The sum always has 19 digits."""
    return ":" if height is None else f"{height + MAX_HEIGHT}:"


def places_of(prefix: str, declared: Declared, row: Mapping[str, Any]) -> dict[str, str]:
    """A row's place in each index. The row must not be a delete."""
    upper = row.get("_upper")
    prefix += spell_anchor(None if upper is None else anchor(row["_lower"], upper))
    return {name: prefix + spell(map(row.get, columns)) for name, columns in declared.items()}


def moving(prefix: str, declared: Declared, highest: int) -> dict[str, Any]:
    """The stage of an update that follows a change of `_upper`, to `highest` at most."""
    # The anchor is the version's last height, rounded down as far as `_lower` allows.
    rounded = {"$subtract": ["$$value", {"$mod": ["$$value", "$$this"]}]}
    height = {
        "$reduce": {
            "input": [2**bit for bit in range(1, max(highest - 1, 0).bit_length() + 1)],
            "initialValue": {"$subtract": ["$_upper", 1]},
            "in": {"$cond": [{"$gte": [rounded, "$_lower"]}, rounded, "$$value"]},
        }
    }
    digits = {"$toString": {"$add": [height, MAX_HEIGHT]}}
    start = {"$concat": [prefix, {"$cond": ["$_live", "", digits]}, ":"]}
    places = {
        name: {"$concat": ["$$start", {"$last": {"$split": [f"${PLACES}.{name}", ":"]}}]}
        for name in declared
    }
    return {"$set": {PLACES: {"$let": {"vars": {"start": start}, "in": places}}}}

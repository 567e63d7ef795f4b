"""Random searches, and the check of a search's pages against the model."""

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from state_store import Block, Page
from state_store_conformance.search_model import Fields, Where, answer

Find = Callable[..., Page[Any]]
"""The `find` of a store, a view or a handler's state."""

_ON_ANY_FIELD = ("", "", "ne", "in", "not_in", "gt", "gte", "lt", "lte")
ON_TEXT = ("startswith", "endswith", "contains", "istartswith", "iendswith", "icontains")


class Search(NamedTuple):
    where: Where
    order_by: Sequence[str] = ()
    limit: int = 100


def fields_of(row: Any, block: Block | None = None) -> Fields:
    """Return a row as the model has it."""
    return dict(vars(row)) | ({"_block": block.number, "_time": block.time} if block else {})


def check_search(find: Find, table: Any, rows: Sequence[Fields], search: Search) -> None:
    """Check every page of a search, given all the rows that the table should have."""
    where, order_by, limit = search
    kind, key = table.__kind__, [field.name for field in table.__declaration__.id]
    ties = {"event": ["_block", *key], "series": [*key, "time_at"]}.get(kind, key)
    expected, after = answer(rows, where, order_by, ties), None
    if kind == "entity":
        expected = [{name: row[name] for name in row if name != "_block"} for row in expected]
    for first in range(0, len(expected) or 1, limit):
        page = find(table, where, order_by=order_by, limit=limit, after=after)
        found = [fields_of(it[1], it[0]) if kind == "event" else fields_of(it) for it in page.rows]
        assert found == expected[first : first + limit], f"{search}, from row {first}"
        assert (page.next is None) == (first + limit >= len(expected)), f"{search} ends wrongly"
        after = page.next


class RandomSearches:
    """Makes searches from the values that each field may be compared with."""

    def __init__(self, random: Random, values: Mapping[str, Sequence[Any]]) -> None:
        self._random, self._values = random, values

    def unaided(self) -> Search:
        """Return a search that was made with no thought of indexes."""
        names = self._random.sample(list(self._values), self._random.choice([0, 1, 1, 2, 3]))
        order_by = [self._random.choice(["", "-"]) + name for name in names]
        return Search(self._filter(), order_by, self._limit())

    def served_by(self, index: Sequence[str]) -> Search:
        """Return a search that fixes or bounds an index's first fields, and sorts by the rest."""
        random = self._random
        fixed, sign = random.randint(0, len(index)), random.choice(["", "-"])
        parts = [self._item(name, random.choice(["", "in"])) for name in index[:fixed]]
        if fixed < len(index) and random.random() < 0.5:
            parts.append(self._item(index[fixed], random.choice(["gt", "gte", "lt", "lte"])))
        if parts and random.random() < 0.3:
            parts.append(self._filter())
        sorted_by = index[random.choice([fixed, random.randint(0, fixed)]) :]
        return Search({"and": parts}, [sign + name for name in sorted_by], self._limit())

    def _limit(self) -> int:
        return self._random.choice([1, 2, 3, 100])

    def _filter(self, depth: int = 0) -> Fields:
        random, where = self._random, dict[str, Any]()
        for _ in range(random.choice([0, 1, 1, 1, 2])):
            if depth < 2 and random.random() < 0.3:
                parts = [self._filter(depth + 1) for _ in range(random.randint(1, 3))]
                word = random.choice(["or", "or", "and", "not"])
                where[word] = parts[0] if word == "not" else parts
            else:
                name = random.choice(list(self._values))
                textual = isinstance(self._values[name][-1], str)
                where |= self._item(name, random.choice(_ON_ANY_FIELD + ON_TEXT * textual))
        return where

    def _item(self, name: str, lookup: str) -> Fields:
        values = self._values[name]
        if lookup in ("in", "not_in"):
            given = self._random.choices(values, k=self._random.randint(0, 5))
        else:
            nullable = lookup in ("", "ne")
            given = self._random.choice([it for it in values if nullable or it is not None])
        return {f"{name}__{lookup}" if lookup else name: given}

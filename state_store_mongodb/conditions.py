"""The part of a scan's `where` that the server can test, as a filter."""

from __future__ import annotations

from state_store.fields.encodings import decode_big, stored_size
from state_store.fields.types import BIG_INTEGERS, FieldType
from state_store.storage import Table
from state_store.storage.conditions import ALWAYS, NULL, AllOf, Comparison, Condition, rewrite
from state_store_mongodb.documents import Document

#: Values past this many bytes are left to the caller, to keep a request under 16 MB.
_MOST_BYTES = 2**20
#: The server limits the length of a pattern.
_LONGEST_SEARCH = 1000
_ORDERINGS = {"gt", "gte", "lt", "lte"}
_PATTERNS = {"contains": "{}", "startswith": r"\A{}", "endswith": r"{}\z"}


def filter_of(table: Table, condition: Condition) -> Document:
    """A filter that passes every row for which the condition holds, and may pass others."""
    size = 0

    def weaken(it: Comparison) -> Condition:
        nonlocal size
        if it.operator == "in" and it.value == NULL:
            return it
        if not _is_testable(table, it):
            return ALWAYS
        size += sum(map(stored_size, it.value if it.operator == "in" else [it.value]))
        return it if size <= _MOST_BYTES else ALWAYS

    return _build(rewrite(condition, weaken))


def _is_testable(table: Table, it: Comparison) -> bool:
    if it.through:
        return False
    if it.operator == "in":
        return True
    if it.operator in _ORDERINGS:
        return _orders_safely(table.columns[table.positions[it.column]].type, it)
    if not isinstance(it.value, str) or len(it.value) > _LONGEST_SEARCH:
        return False
    return it.operator in _PATTERNS or not it.negated


def _orders_safely(type: FieldType, it: Comparison) -> bool:
    """Whether no wanted row is lost by BSON's ordering binary data by length first."""
    if type.stored is not bytes:
        return True
    if type.sql_family != BIG_INTEGERS:
        return len(it.value) == type.size
    # From zero up, a longer integer is a larger one. A long negative one passes for large too.
    is_minimum = it.operator.startswith("gt") != it.negated
    return not type.signed or (is_minimum and decode_big(it.value) >= 0)


def _build(condition: Condition) -> Document:
    if isinstance(condition, Comparison):
        test = {condition.column: _test(condition)}
        return {"$nor": [test]} if condition.negated else test
    parts = list(map(_build, condition.parts))
    if isinstance(condition, AllOf):
        return {"$and": parts} if parts else {}
    return {"$or": parts} if parts else {"$expr": False}


def _test(it: Comparison) -> Document:
    if it.operator == "in":
        return {"$in": list(it.value)}
    if it.operator in _ORDERINGS:
        return {f"${it.operator}": it.value}
    text = "".join([rf"\x{{{ord(letter):x}}}" for letter in it.value])
    if it.operator in _PATTERNS:
        return {"$regex": _PATTERNS[it.operator].format(text)}
    # The server folds case as Python does only in ASCII, so any other text is let through.
    return {"$regex": rf"(?i){_PATTERNS[it.operator[1:]].format(text)}|(?-i)[^\x00-\x7f]"}

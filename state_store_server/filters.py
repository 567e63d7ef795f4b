"""A `Filter` message, as the `where` of the store's `find`."""

from __future__ import annotations

from typing import Any

from state_store.errors import InvalidValueError
from state_store.finding.filters import FilterSize, no_field, subjects_of
from state_store.schema.codec import codec_of
from state_store_server.proto import blockdb_pb2 as pb
from state_store_server.values import read_value

_LOOKUPS = {number: name.lower() for name, number in pb.Filter.Lookup.items()}


def read_filter(cls: type[Any], message: pb.Filter) -> dict[str, Any]:
    """It counts as it goes, so a message far past a limit is refused without being read."""
    codec, size = codec_of(cls), FilterSize()
    subjects = subjects_of(codec)

    def node(it: pb.Filter) -> dict[str, Any]:
        size.add(terms=1)
        match it.WhichOneof("kind"):
            case "compare":
                return comparison(it.compare)
            case "all_of":
                return {"and": list(map(node, it.all_of.filters))}
            case "any_of":
                return {"or": list(map(node, it.any_of.filters))}
            case "negate":
                return {"not": node(it.negate)}
        raise InvalidValueError("a filter needs one of compare, all_of, any_of and negate")

    def comparison(it: pb.Filter.Comparison) -> dict[str, Any]:
        if (subject := subjects.get(it.field)) is None:
            raise no_field(codec, it.field)
        if (lookup := _LOOKUPS.get(it.lookup)) is None:
            known = ", ".join(pb.Filter.Lookup.keys())
            raise InvalidValueError(f"{subject.label} has no lookup {it.lookup}; use {known}")
        name = it.field if lookup == "eq" else f"{it.field}__{lookup}"
        if name != it.field and name in subjects:
            raise InvalidValueError(
                f"{subject.label} cannot take {lookup.upper()}, as a field is named {name}; "
                "negate the opposite lookup"
            )
        if not it.HasField("value"):
            raise InvalidValueError(f"{subject.label} needs a value; one with no kind is null")
        count(it.value)
        return {name: read_value(it.value, subject.label)}

    def count(value: pb.Value) -> None:
        if value.HasField("list"):
            size.add(values=len(value.list.values))
            for item in value.list.values:
                count(item)

    return node(message)

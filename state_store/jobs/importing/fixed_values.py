"""The values that a job gives to every row, for columns that its files lack."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from state_store.errors import InvalidValueError, show
from state_store.jobs.importing.columns import resolve
from state_store.jobs.importing.conversion import Converter, target_of
from state_store.jobs.importing.notations import Unreadable
from state_store.jobs.importing.request import Request
from state_store.schema.codec import Codec


def as_text(codec: Codec, values: Mapping[str, object]) -> dict[str, str | None]:
    """Values as the text that a job's record keeps, under the declared names of their fields."""
    if not (isinstance(values, Mapping) and all(isinstance(name, str) for name in values)):
        raise InvalidValueError(f"values maps names of fields to values, not {show(values)}")
    texts: dict[str, str | None] = {}
    for given, value in values.items():
        name = resolve(given, list(codec.fields), f"cannot set {show(given)}: {codec.name}")
        if name in texts:
            raise InvalidValueError(f"{name} is set twice; give it one value")
        if type(value) is str and not target_of(codec, name).any_text:
            texts[name] = value
        else:
            stored = codec.encode_field(name, value)
            texts[name] = None if stored is None else codec.types[name].text_of(stored)
    return texts


def stored_forms(codec: Codec, request: Request) -> dict[str, Any]:
    """Each value as an Arrow scalar, read as a quoted CSV cell is. Raises `InvalidValueError`."""
    stored = {}
    for name, text in request.values.items():
        if name not in codec.fields:
            raise InvalidValueError(f"cannot set {show(name)}: {codec.name} has no such field")
        try:
            cell = pa.array([text], pa.string())
            stored[name] = Converter(",", request.dates).convert(cell, target_of(codec, name))[0]
        except (Unreadable, UnicodeEncodeError) as refusal:
            raise InvalidValueError(f"cannot set {name} to {show(text)}: {refusal}") from None
    return stored

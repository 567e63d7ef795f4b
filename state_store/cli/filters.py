"""A filter from the text of `--where` and `--filter`. What it means is `finding/filters.py`'s."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import typer

from state_store.errors import show
from state_store.fields.types import FieldType
from state_store.finding.filters import Spelt


class _Argument(str):
    """Text as it was typed, and not a string inside JSON."""


class _Fraction(float):
    """A JSON number that is no integer. It keeps its spelling, so that a decimal loses nothing."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text


class _TextFilter(Spelt):
    def value(self, of_type: FieldType, given: Any) -> Any:
        if isinstance(given, _Argument):
            if given == "null":
                raise ValueError("write NAME:=null for no value, or NAME:='\"null\"' for the text")
            return _load(given) if of_type.document else of_type.from_text(str(given))
        if given is None or of_type.document:
            return given
        if isinstance(given, list) and of_type.item:
            return [self.value(of_type.item, it) for it in given]
        if isinstance(given, _Fraction) and of_type.numeric:
            return of_type.from_text(given.text)
        return of_type.from_text(given) if isinstance(given, str) else given

    def listed(self, given: Any) -> Any:
        if not isinstance(given, _Argument):
            return given
        if given.lstrip().startswith("["):
            return _load(given)
        items = given.split(",")
        if any(not it or it != it.strip() for it in items):
            raise ValueError("expected values with only a comma between them, or a JSON array")
        return list(map(_Argument, items))


def to_filter(conditions: Sequence[str], documents: Sequence[str]) -> Spelt:
    """The filter in which all of `--where` and `--filter` hold."""
    parts = [*map(_condition, conditions), *(_option("--filter", it) for it in documents)]
    alone = len(parts) == 1 and isinstance(parts[0], dict)
    return _TextFilter(parts[0] if alone else {"and": parts})


def _condition(text: str) -> dict[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or name.endswith(("<", ">", "!")):
        raise typer.BadParameter(
            f"--where takes NAME=VALUE or NAME__LOOKUP=VALUE, as in amount__gt=0, not {show(text)}"
        )
    if name.endswith(":"):
        return {name[:-1]: _option(f"--where {name}=", value)}
    return {name: _Argument(value)}


def _option(option: str, text: str) -> Any:
    try:
        return _load(text)
    except ValueError as error:
        raise typer.BadParameter(f"{option} cannot be {show(text)}: {error}") from None


def _load(text: str) -> Any:
    try:
        return json.loads(text, parse_float=_Fraction, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError("expected JSON that is not nested so deep") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"expected JSON ({error})") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f'{show(name)} comes twice in one object; put the two under "and"')
    return found

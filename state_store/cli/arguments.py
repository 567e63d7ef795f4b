"""The arguments that commands share, and what their text stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, Any

import typer

from state_store import connect
from state_store.blocks import BlockRef
from state_store.cli.secrets import TOKEN_VARIABLE
from state_store.errors import BlockNotCoveredError, InvalidValueError
from state_store.fields.encodings import encode_as
from state_store.fields.text import parse_time
from state_store.limits import MAX_PAGE
from state_store.options import Settings
from state_store.store import Store

Url = Annotated[
    str, typer.Argument(metavar="URL", help="The store's URL, or the path of a SQLite file.")
]
TableName = Annotated[str, typer.Argument(metavar="TABLE", help="A table, as info names it.")]
Namespace = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which of the database's stores to use.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
Limit = Annotated[int, typer.Option(min=1, max=MAX_PAGE, metavar="N", help="Rows to a page.")]
At = Annotated[
    str | None,
    typer.Option(metavar="BLOCK", help="A height, a hash or an ISO time (UTC without a zone)."),
]

_DECIMAL = re.compile(r"-?[0-9][0-9_]*")
_DATE = re.compile(r"[0-9]{4}-[0-9]")


def settings_for(url: str, namespace: str | None) -> Settings:
    """What `connect` needs for a URL. A token in the URL comes before the environment's."""
    settings: Settings = {"namespace": namespace}
    if url.lower().startswith("libsql") and "authToken=" not in url:
        settings["auth_token"] = os.environ.get(TOKEN_VARIABLE) or None
    return settings


def reading(url: str, namespace: str | None) -> Store:
    return writing(url, namespace, {"read_only": True})


def writing(url: str, namespace: str | None, settings: Settings | None = None) -> Store:
    """Connect with the stored declarations. The store must exist already."""
    return connect(url, **(settings_for(url, namespace) | (settings or {})))


def table_named(store: Store, name: str) -> type[Any]:
    """Find a table by name in any letter case, as no two names differ only in case."""
    for known, cls in store.entities.items():
        if known.lower() == name.lower():
            return cls
    raise InvalidValueError(
        f"the store has no table {name!r}; it has {', '.join(store.entities) or 'none'}"
    )


@contextmanager
def offering_covered(store: Store, cls: type[Any], *, has_from: bool = True) -> Iterator[None]:
    """When a read fails on a gap in coverage, add the options that would avoid the gap."""
    try:
        yield
    except BlockNotCoveredError as error:
        coverage = store.coverage(cls)
        if coverage.consensus_height is not None and coverage.gaps:
            options = f"--at {coverage.consensus_height}"
        elif has_from and cls.__kind__ == "event" and coverage.ranges and coverage.gaps:
            first, last = coverage.ranges[0]
            options = f"--from {first} --at {last}"
        else:
            raise
        raise BlockNotCoveredError(f"{error}, or read what is covered, with {options}") from None


def to_time(text: str) -> datetime:
    try:
        return parse_time(text)
    except ValueError:
        raise InvalidValueError(
            f"{text!r} is not an ISO time, such as 2024-01-05 or 2024-01-05T12:30:00+01:00"
        ) from None


def to_reference(text: str) -> BlockRef:
    """Digits are a height, a date starts a time, and anything else is a hash."""
    if _DECIMAL.fullmatch(text):
        return int(text.replace("_", ""))
    return to_time(text) if _DATE.match(text) else text


def optional_reference(text: str | None) -> BlockRef | None:
    return None if text is None else to_reference(text)


def to_prefix(cls: type[Any], parts: Sequence[str]) -> tuple[Any, ...]:
    """Leading id columns, each read as its declared type."""
    declaration = cls.__declaration__
    if len(parts) > len(declaration.id):
        raise _wrong_count(cls, parts)
    return tuple(
        encode_as(f"{declaration.name}.{field.name}", cls.__types__[field.name].from_text, text)
        for field, text in zip(declaration.id, parts, strict=False)
    )


def to_key(cls: type[Any], parts: Sequence[str]) -> Any:
    if len(parts) != len(cls.__declaration__.id):
        raise _wrong_count(cls, parts)
    key = to_prefix(cls, parts)
    return key if len(key) > 1 else key[0]


def _wrong_count(cls: type[Any], parts: Sequence[str]) -> InvalidValueError:
    declaration = cls.__declaration__
    return InvalidValueError(
        f"a key of {declaration.name} is ({', '.join(field.name for field in declaration.id)}), "
        f"one argument each, not {list(parts)}"
    )

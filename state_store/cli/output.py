"""Printing for people and for programs.

Stored text is anyone's, so it never passes through markup and never reaches a terminal unescaped.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

import typer

from state_store.errors import ConfigurationError
from state_store.results import Progress

T = TypeVar("T")

#: A table is laid out this many rows at a time, so that a long one starts at once.
_ROWS = 1000
_CHARACTERS = 4 * 2**20
#: Where there is no terminal, one huge value would otherwise pad every line of its table.
_WIDEST = 1000
_GAP = "  "


def write(text: str, end: str = "\n") -> None:
    """Print on standard output, and end quietly if its reader has gone."""
    try:
        print(text, end=end, flush=True)
    except OSError as error:
        # Python flushes again at exit, which would fail on the closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(141) from None
        raise


def say(text: str) -> None:
    """Print a sentence that may quote stored text."""
    write(escaped(text))


def note(text: str) -> None:
    """Print a line on standard error."""
    print(escaped(text), file=sys.stderr, flush=True)


def escaped(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def write_json(value: object) -> None:
    write(json.dumps(value))


def write_outcome(as_json: bool, value: object, text: str) -> None:
    """Print how a command ended: `value` for a program, or `text` for a person."""
    write(json.dumps(value) if as_json else text)


def _batches(rows: Iterable[T], length: Callable[[T], int]) -> Iterator[list[T]]:
    some, characters = list[T](), 0
    for row in rows:
        some.append(row)
        if len(some) == _ROWS or (characters := characters + length(row)) > _CHARACTERS:
            yield some
            some, characters = [], 0
    if some:
        yield some


def write_json_array(items: Iterable[object]) -> None:
    """Print a JSON array item by item. An error leaves it unclosed, so it cannot be parsed."""
    lines, lead = map(json.dumps, items), "["
    for some in _batches(lines, len):
        write(lead + ",\n ".join(some), end="")
        lead = ",\n "
    write("[]" if lead == "[" else "]")


def cell(value: object) -> str:
    """A JSON-safe value on one line. Text is quoted only where it could be misread."""
    if not isinstance(value, str):
        return escaped(json.dumps(value, ensure_ascii=False))
    plain = value.isprintable() and value == value.strip() and value not in ("", "null")
    return value if plain and value[0] not in "'\"" else repr(value)


def write_fields(fields: Mapping[str, object]) -> None:
    write(_fields(list(fields), [cell(value) for value in fields.values()]))


def write_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Print rows in columns if they fit, or else a field to a line. No value is cut short."""
    from rich.cells import cell_len

    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDEST
    cells = ([cell(value) for value in row] for row in rows)
    widths: list[int] = []

    def line(texts: Sequence[str]) -> str:
        padded = (t + " " * (n - cell_len(t)) for t, n in zip(texts, widths, strict=True))
        return _GAP.join(padded).rstrip(" ")

    for some in _batches(cells, lambda row: sum(map(len, row))):
        needed = [max(map(cell_len, column)) for column in zip(header, *some, strict=True)]
        before, widths = widths, list(map(max, needed, widths or needed))
        if sum(widths) + len(_GAP) * (len(widths) - 1) > room:
            write("\n" * bool(before) + "\n\n".join(_fields(header, row) for row in some))
        else:
            title = [_bold(line(header))] if widths != before else []
            write("\n".join([*title, *map(line, some)]))
    if not widths:
        write("No rows.")


def write_page(
    as_json: bool,
    header: Sequence[str],
    rows: Sequence[Mapping[str, object]],
    following: str | list[object] | None,
) -> None:
    """Print rows, and what `--after` takes for the next page: a token, or the parts of a key."""
    if as_json:
        write_json({"rows": rows, "next": following})
        return
    write_table(header, ([row[name] for name in header] for row in rows))
    if following:
        parts = [following] if isinstance(following, str) else following
        more = " ".join(f"--after {shlex.quote(str(part))}" for part in parts)
        note(f"There are more; go on with {more}")


def _fields(names: Sequence[str], cells: Sequence[str]) -> str:
    width = max(map(len, names))
    pairs = zip(names, cells, strict=True)
    return "\n".join(_bold(name.ljust(width)) + _GAP + text for name, text in pairs)


def _bold(text: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("TERM") == "dumb"
    return text if plain else typer.style(text, bold=True)


def confirm(plan: Iterable[str], question: str) -> None:
    """Say what would happen, and return only if the person at the terminal agrees."""
    for line in plan:
        note(line)
    if not sys.stdin.isatty():
        raise ConfigurationError("there is no terminal to ask on; give --yes to go ahead")
    if not typer.confirm(question, err=True):
        note("Nothing was changed.")
        raise typer.Exit(1)


@contextmanager
def progress(title: str) -> Iterator[Progress]:
    """Show the `(what, rows)` that long work reports, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda what, rows: None
        return
    from rich.console import Console
    from rich.progress import Progress as Display
    from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Display(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:
        task = display.add_task(title, total=None)
        yield lambda what, rows: display.update(
            task, description=escaped(f"{title}: {what}, {counted(rows, 'row')}")
        )

"""From a job's files to its distinct rows, in their stored forms and in the order of loading."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from state_store.blocks import Block, load_block
from state_store.codec import Codec
from state_store.errors import BackendError, InvalidValueError, show
from state_store.files.cells import Cells
from state_store.files.columns import Match, Matcher, fold
from state_store.files.constants import stored_forms
from state_store.files.conversion import ROLES, Converter, target_of
from state_store.files.ordering import Spool, last_of_each
from state_store.files.reading import Source, open_source
from state_store.files.request import MAX_ROWS, Request
from state_store.limits import MAX_KEY_BYTES
from state_store.rules.samples import boundary
from state_store.storage import StoredRow

#: A row's place is its file's position among the files, times this, plus its number there.
_FILE = 2**40
_HEADER = {"block_hash": "hashes", "block_timestamp": "times", "parent_hash": "parent hashes"}


class Intake:
    """The rows of some files, each given as its name in messages and its path.

    `read` validates them all, and raises `InvalidValueError` with the file, row and column.
    """

    def __init__(
        self, codec: Codec, request: Request, files: Sequence[tuple[str, Path]], scratch: Path
    ) -> None:
        self._codec, self._request, self._files, self._scratch = codec, request, files, scratch
        self._in_blocks = codec.declaration.in_blocks
        self._targets = {name: target_of(codec, name) for name in codec.fields}
        self._constants = stored_forms(codec, request)
        # Fields go by position here, so that no name of a user's is ever part of a query.
        self._slots = {name: f"c{n}" for n, name in enumerate(codec.fields)}
        self._height = request.first if request.first == request.last else None
        places = [(name, pa.int64()) for name in ("height", "log_index", "place", "upper")]
        fields = [(self._slots[name], target.stored) for name, target in self._targets.items()]
        header = [(role, ROLES[role].stored) for role in _HEADER]
        self._rows = Spool(scratch / "rows", pa.schema(places + fields))
        self._blocks = Spool(scratch / "headers", pa.schema([places[0], *header, places[2]]))
        self._read = 0
        #: The lowest and highest height of a row.
        self.span: tuple[int, int] | None = None

    @property
    def rows(self) -> int:
        return self._rows.rows

    def read(self, start: int, report: Callable[[int], None]) -> None:
        """`start` is the table's first height, and `report` hears how many rows have been read."""
        try:
            self._convert(start, report)
            self._sort(lambda: report(self._read))
        except (OSError, duckdb.Error, pa.ArrowMemoryError) as error:
            reason = str(error).partition("\n")[0]
            raise BackendError(
                f"cannot sort the rows in {self._scratch.parent} ({reason}); set TMPDIR to a "
                "folder with room for them three times over"
            ) from None

    def batches(self) -> Iterator[tuple[Any, list[StoredRow]]]:
        """The heights of each batch as an array, and its stored rows."""
        for batch in self._rows:
            columns = {name: batch.column(slot).to_pylist() for name, slot in self._slots.items()}
            upper = batch.column("upper")
            columns["_upper"] = (
                repeat(None) if upper.null_count == len(upper) else upper.to_pylist()
            )
            if self._codec.kind != "record":
                columns["_lower"] = batch.column("height").to_pylist()
            ordered = (columns[column.name] for column in self._codec.table.columns)
            yield batch.column("height"), list(zip(*ordered, strict=False))

    def blocks(self) -> Iterator[Block]:
        """The blocks that have rows, ascending."""
        for batch in self._blocks:
            columns = (batch.column(name).to_pylist() for name in ("height", *_HEADER))
            yield from map(load_block, zip(*columns, strict=True))

    def _convert(self, start: int, report: Callable[[int], None]) -> None:
        request = self._request
        matcher = Matcher(self._codec, request)
        sources = []
        for name, path in self._files:
            with _blaming(name):
                sources.append((name, open_source(path, request.format, matcher)))
        if _count(sources, exact=False) > MAX_ROWS and _count(sources, exact=True) > MAX_ROWS:
            raise _too_many()
        self._check_ignored(sources)
        with self._rows.writing() as write_rows, self._blocks.writing() as write_blocks:
            for n, (name, source) in enumerate(sources):
                for columns in self._converted(name, source, matcher, start):
                    columns["place"] = pc.add(columns["place"], n * _FILE)
                    write_rows(_batch(columns, self._rows.schema))
                    if self._in_blocks:
                        headers = pa.table(_batch(columns, self._blocks.schema))
                        grouped = headers.group_by(["height", *_HEADER], use_threads=False)
                        distinct = grouped.aggregate([("place", "min")])
                        write_blocks(distinct.rename_columns({"place_min": "place"}))
                    self._read = self._rows.rows
                    if self._read > MAX_ROWS:
                        raise _too_many()
                    report(self._read)

    def _check_ignored(self, sources: Sequence[tuple[str, Source]]) -> None:
        known: set[str] = set()
        for name, source in sources:
            with _blaming(name):
                known.update(map(fold, source.names))
        for column in self._request.ignore:
            if known and fold(column) not in known:
                raise InvalidValueError(f"cannot ignore {show(column)}: no file has that column")

    def _converted(
        self, name: str, source: Source, matcher: Matcher, start: int
    ) -> Iterator[dict[str, Any]]:
        with _blaming(name):
            if not source.names:
                return
            match = matcher.match(source.names)
            for field, n in match.fields.items():
                if field in self._constants:
                    raise InvalidValueError(
                        f"{field} is set, but the file has the column {show(source.names[n])} for "
                        f"it; ignore that column to replace its values, or do not set {field}"
                    )
            converter = Converter(source.separator, self._request.dates)
            wanted = {*match.fields.values(), *match.roles.values(), *match.ids}
            json = [n for it, n in match.fields.items() if self._targets[it].type == "Json"]
            json += match.ids if match.ids and self._targets["value"].type == "Json" else ()
            for batch in source.batches(sorted(wanted), json):
                cells = Cells(source, converter, batch)
                if "deleted" in match.roles:
                    deleted = cells.get(match.roles["deleted"], ROLES["deleted"])
                    id = {it: n for it, n in match.fields.items() if self._targets[it].is_key}
                    for keys in self._columns(cells.where(deleted), Match(id, match.roles), start):
                        values = {self._slots[it.name] for it in self._codec.declaration.fields}
                        keys = {name: keys[name] for name in keys.keys() - values}
                        yield keys | {"upper": keys["height"]}
                    cells = cells.where(pc.invert(deleted))
                yield from self._columns(cells, match, start)

    def _columns(self, cells: Cells, match: Match, start: int) -> Iterator[dict[str, Any]]:
        codec, slots, rows = self._codec, self._slots, cells.batch.rows
        if not len(rows):
            return
        columns = {slots[it]: cells.get(n, self._targets[it]) for it, n in match.fields.items()}
        columns |= {slots[it]: pa.repeat(value, len(rows)) for it, value in self._constants.items()}
        columns |= {role: cells.get(n, ROLES[role]) for role, n in match.roles.items()}
        columns["place"] = rows
        if codec.kind == "series":
            times = columns[slots["time_at"]].to_pylist()
            columns["height"] = pa.array(map(boundary, times, repeat(60)), pa.int64())
        elif self._in_blocks:
            columns["height"] = columns.get("block_number") or pa.repeat(self._height, len(rows))
            self._check_heights(columns["height"], rows, start)
        if codec.table.width > 1:
            self._check_key_sizes(columns, rows)
        if not match.ids:
            yield columns
        for n in match.ids:
            id = cells.name_as(n, self._targets[codec.table.id[0]])
            values = cells.get(n, self._targets["value"]._replace(optional=True))
            samples = columns | {"c0": pa.repeat(id, len(rows)), slots["value"]: values}
            yield {name: column.filter(values.is_valid()) for name, column in samples.items()}

    def _check_heights(self, heights: Any, rows: Any, start: int) -> None:
        low, high = (bound.as_py() for bound in pc.min_max(heights).values())
        first, last = self._request.first, self._request.last
        for height, wrong, reason in (
            (low, low < start, f"below {self._codec.name}'s start, {start}"),
            (low, first is not None and low < first, f"below the job's first block, {first}"),
            (high, last is not None and high > last, f"above the job's last block, {last}"),
        ):
            if wrong:
                row = rows[pc.index(heights, height).as_py()]
                raise InvalidValueError(f"row {row}: block {height} is {reason}")
        before = self.span or (low, high)
        self.span = min(low, before[0]), max(high, before[1])

    def _check_key_sizes(self, columns: dict[str, Any], rows: Any) -> None:
        sizes = pa.repeat(0, len(rows))
        for name in self._codec.table.id:
            part = columns[self._slots[name]]
            sizes = pc.add(sizes, 8 if part.type == pa.int64() else pc.binary_length(part))
        if (n := pc.index(pc.greater(sizes, MAX_KEY_BYTES), True).as_py()) >= 0:
            raise InvalidValueError(f"row {rows[n]}: its key has over {MAX_KEY_BYTES:,} bytes")

    def _sort(self, tick: Callable[[], None]) -> None:
        kind, unsorted = self._codec.kind, self._rows
        id = [self._slots[name] for name in self._codec.table.id]
        key = {"record": id, "series": [*id, "height"]}.get(kind, ["height", *id])
        order = [self._slots["time_at"] if kind == "series" else "log_index", "place"]
        self._rows = Spool(self._scratch / "sorted", unsorted.schema)
        with self._rows.writing() as write:
            for batch in last_of_each(
                unsorted, key, order, self._clash if kind == "event" else None
            ):
                write(batch)
                tick()
        unsorted.discard()
        self._blocks = Spool(self._scratch / "blocks", self._blocks.schema).fill(self._merged())
        for batch in self._blocks.query(
            "SELECT min(height), max(height), arg_max(place, height) FROM spool WHERE block_hash "
            "IS NOT NULL GROUP BY block_hash HAVING count(*) > 1 ORDER BY 1 LIMIT 1"
        ):
            low, high, place = (column[0].as_py() for column in batch.columns)
            raise InvalidValueError(
                f"{self._place(place)}: block {high} has the hash of block {low}; "
                "ignore the column if it holds something else"
            )

    def _merged(self) -> Iterator[Any]:
        """One header for each height, with all that its rows say of it."""
        fields = ", ".join(f"min({role}) AS {role}" for role in _HEADER)
        disputes = ", ".join(
            f"CASE WHEN min({role}) <> max({role}) THEN "
            f"[arg_min(place, {role}), arg_max(place, {role})] END AS {role}_dispute"
            for role in _HEADER
        )
        for batch in self._blocks.query(
            f"SELECT height, {fields}, min(place) AS place, {disputes} FROM spool "
            "GROUP BY height ORDER BY height"
        ):
            for role, what in _HEADER.items():
                disputed = batch.column(f"{role}_dispute")
                if (n := pc.index(disputed.is_valid(), True).as_py()) >= 0:
                    one, other = map(self._place, sorted(disputed[n].as_py()))
                    raise InvalidValueError(
                        f"{other}: block {batch.column('height')[n]} has two {what}, here and in "
                        f"{one}; keep one branch's rows, or ignore the column"
                    )
            yield batch.select(self._blocks.schema.names).cast(self._blocks.schema)

    def _clash(self, pair: Any) -> Exception:
        codec, (one, other) = self._codec, pair.to_pylist()
        key = codec.table.key_of([one[self._slots[name]] for name in codec.table.id])
        field = next(name for name, slot in self._slots.items() if one[slot] != other[slot])
        return InvalidValueError(
            f"{self._place(other['place'])}: block {one['height']} has two {codec.name} events "
            f"with the id {show(codec.decode_key(key))} that differ in {field}, here and in "
            f"{self._place(one['place'])}; add what tells them apart to the key"
        )

    def _place(self, place: int) -> str:
        return f"{self._files[place // _FILE][0]}, row {place % _FILE}"


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Put a file's name in front of whatever is wrong with it."""
    try:
        yield
    except InvalidValueError as error:
        mark = "," if str(error).startswith(("row ", "column ")) else ":"
        raise InvalidValueError(f"{name}{mark} {error}") from None
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InvalidValueError(f"{name}: it cannot be read: {reason}") from None


def _batch(columns: dict[str, Any], schema: Any) -> Any:
    count = len(columns["place"])
    arrays = [columns[it.name] if it.name in columns else pa.nulls(count, it.type) for it in schema]
    return pa.record_batch(arrays, schema=schema)


def _count(sources: Sequence[tuple[str, Source]], exact: bool) -> int:
    total = 0
    for name, source in sources:
        with _blaming(name):
            total += source.count(exact)
    return total


def _too_many() -> InvalidValueError:
    return InvalidValueError(
        f"a job takes at most {MAX_ROWS:,} rows; split this one by block range"
    )

"""From a job's files to its distinct rows, in their stored forms and in the order of loading."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from state_store.blocks import Block
from state_store.errors import BackendError, InvalidValueError, show
from state_store.jobs.importing import headers, large_values, removals
from state_store.jobs.importing.columns import ORDER, Match, Matcher, fold
from state_store.jobs.importing.conversion import ROLES, Cells, Converter, target_of
from state_store.jobs.importing.fixed_values import stored_forms
from state_store.jobs.importing.formats import open_source
from state_store.jobs.importing.request import MAX_ROWS, Request
from state_store.jobs.importing.sorting import BatchFile, last_of_each, same_as_next
from state_store.jobs.importing.source import Source
from state_store.limits import MAX_KEY_BYTES
from state_store.reads.series import bucket_end
from state_store.schema.codec import Codec
from state_store.storage import StoredRow

#: A row's place is one number: the index of its file times this, plus its row number.
_FILE = 2**40


class SortedRows:
    """The rows of some files, each given as its name in messages and its path.

    `read` validates them all, and raises `InvalidValueError` with the file, row and column.
    """

    def __init__(
        self, codec: Codec, request: Request, files: Sequence[tuple[str, Path]], scratch: Path
    ) -> None:
        self._codec, self._request, self._files, self._scratch = codec, request, files, scratch
        self._in_blocks = codec.declaration.in_blocks
        self._targets = {name: target_of(codec, name) for name in codec.fields}
        self._fixed_values = stored_forms(codec, request)
        # Columns are named by position, so that no user's field name is ever part of a query.
        self._slots = {name: f"c{n}" for n, name in enumerate(codec.fields)}
        self._height = request.first if request.first == request.last else None
        self._id = [self._slots[name] for name in codec.table.id]
        self._values = [slot for slot in self._slots.values() if slot not in self._id]
        places = [(name, pa.int64()) for name in ("height", *ORDER, "place", "upper")]
        fields = [(self._slots[name], target.stored) for name, target in self._targets.items()]
        unsized = [slot for slot, type in fields if type in (pa.string(), pa.binary())]
        self._large = large_values.LargeValues(
            scratch / "large", [slot for slot in unsized if slot in self._values]
        )
        stored = places + fields + [(name, pa.int64()) for name in large_values.COLUMNS]
        self._rows = BatchFile(scratch / "rows", pa.schema(stored))
        self._blocks = BatchFile(scratch / "headers", headers.SCHEMA)
        self._dead: BatchFile | None = None
        header = [it for it in headers.SCHEMA if it.name not in self._rows.schema.names]
        #: The columns of a converted row, together with those of its block's header.
        self._entry = pa.schema([*self._rows.schema, *header, ("removed", pa.bool_())])
        self._read = 0
        #: How many rows were left out as removed logs.
        self.removed = 0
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
        for whole in self._rows:
            for batch, values in self._large.restore(whole, list(self._slots.values())):
                columns = {name: values[slot] for name, slot in self._slots.items()}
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
        return headers.blocks(self._blocks)

    def dead_blocks(self) -> Iterator[Block]:
        """The blocks with a hash whose logs were all removed, in any order and maybe repeated."""
        return headers.blocks(self._dead) if self._dead else iter(())

    def _convert(self, start: int, report: Callable[[int], None]) -> None:
        matcher = Matcher(self._codec, self._request)
        sources = []
        for name, path in self._files:
            with _blaming(name):
                sources.append((name, open_source(path, self._request.format, matcher)))
        if _count(sources, exact=False) > MAX_ROWS and _count(sources, exact=True) > MAX_ROWS:
            raise _too_many()
        self._check_ignored(sources)
        matches = [self._match(name, source, matcher) for name, source in sources]
        entries = self._entries(sources, matches, report)
        if any(match and "removed" in match.roles for match in matches):
            entries = self._without_removed(entries)
        with self._rows.writing() as write_rows, self._blocks.writing() as write_blocks:
            for batch in entries:
                write_rows(batch.select(self._rows.schema.names))
                if self._in_blocks and len(batch):
                    self._check_heights(batch, start)
                    write_blocks(headers.distinct(batch))

    def _match(self, name: str, source: Source, matcher: Matcher) -> Match | None:
        with _blaming(name):
            if not source.names:
                return None
            match = matcher.match(source.names)
            for field, n in match.fields.items():
                if field in self._fixed_values:
                    raise InvalidValueError(
                        f"{field} is set, but the file has the column {show(source.names[n])} for "
                        f"it; ignore that column to replace its values, or do not set {field}"
                    )
            return match

    def _entries(
        self,
        sources: Sequence[tuple[str, Source]],
        matches: Sequence[Match | None],
        report: Callable[[int], None],
    ) -> Iterator[Any]:
        for n, ((name, source), match) in enumerate(zip(sources, matches, strict=True)):
            for columns in self._converted(name, source, match) if match else ():
                columns["place"] = pc.add(columns["place"], n * _FILE)
                self._read += len(columns["place"])
                if self._read > MAX_ROWS:
                    raise _too_many()
                yield _batch(self._large.set_aside(columns), self._entry)
                report(self._read)

    def _without_removed(self, entries: Iterable[Any]) -> Iterator[Any]:
        """A mark may come long after the log that it takes back, so all rows are read first."""
        batches = BatchFile(self._scratch / "entries", self._entry).fill(entries)
        if any(batch.column("removed").true_count for batch in batches):
            self._dead = BatchFile(self._scratch / "dead", headers.SCHEMA)
            with self._dead.writing() as write_dead:
                for judged in removals.judged(batches, self._id):
                    batch = judged.select(self._entry.names).cast(self._entry)
                    self.removed += batch.column("removed").true_count
                    write_dead(headers.distinct(batch.filter(judged.column("dead_block"))))
                    yield batch.filter(pc.invert(batch.column("removed")))
        else:
            yield from batches
        batches.discard()

    def _check_ignored(self, sources: Sequence[tuple[str, Source]]) -> None:
        known: set[str] = set()
        for name, source in sources:
            with _blaming(name):
                known.update(map(fold, source.names))
        for column in self._request.ignore:
            if known and fold(column) not in known:
                raise InvalidValueError(f"cannot ignore {show(column)}: no file has that column")

    def _converted(self, name: str, source: Source, match: Match) -> Iterator[dict[str, Any]]:
        converter = Converter(source.separator, self._request.dates)
        wanted = {n: ROLES[role].type for role, n in match.roles.items()}
        wanted |= {n: self._targets[field].type for field, n in match.fields.items()}
        if match.ids:
            wanted |= dict.fromkeys(match.ids, self._targets["value"].type)
        id = {it: n for it, n in match.fields.items() if self._targets[it].is_key}
        with _blaming(name):
            for batch in source.batches(dict(sorted(wanted.items()))):
                cells = Cells(source, converter, batch)
                # A removed log and a delete need a key, but no values.
                for role in ("removed", "deleted"):
                    if role not in match.roles:
                        continue
                    marked = cells.get(match.roles[role], ROLES[role]).fill_null(False)
                    for columns in self._columns(cells.where(marked), Match(id, match.roles)):
                        keys = {it: columns[it] for it in columns if it not in self._values}
                        yield keys | {"upper": keys["height"]}
                    cells = cells.where(pc.invert(marked))
                yield from self._columns(cells, match)

    def _columns(self, cells: Cells, match: Match) -> Iterator[dict[str, Any]]:
        codec, slots, rows = self._codec, self._slots, cells.batch.rows
        if not len(rows):
            return
        columns = {slots[it]: cells.get(n, self._targets[it]) for it, n in match.fields.items()}
        columns |= {
            slots[it]: pa.repeat(value, len(rows)) for it, value in self._fixed_values.items()
        }
        columns |= {role: cells.get(n, ROLES[role]) for role, n in match.roles.items()}
        columns["place"] = rows
        if codec.kind == "series":
            times = columns[slots["time_at"]].to_pylist()
            columns["height"] = pa.array(map(bucket_end, times, repeat(60)), pa.int64())
        elif self._in_blocks:
            columns["height"] = columns.get("block_number") or pa.repeat(self._height, len(rows))
            for role in columns.keys() & {"block_hash", "parent_hash"}:
                columns[f"{role}_key"] = headers.keys_of(columns[role])
        if codec.table.width > 1:
            self._check_key_sizes(columns, rows)
        if not match.ids:
            yield columns
        for n in match.ids:
            id = cells.name_as(n, self._targets[codec.table.id[0]])
            values = cells.get(n, self._targets["value"]._replace(optional=True))
            samples = columns | {"c0": pa.repeat(id, len(rows)), slots["value"]: values}
            yield {name: column.filter(values.is_valid()) for name, column in samples.items()}

    def _check_heights(self, batch: Any, start: int) -> None:
        heights = batch.column("height")
        low, high = (bound.as_py() for bound in pc.min_max(heights).values())
        first, last = self._request.first, self._request.last
        for height, wrong, reason in (
            (low, low < start, f"below {self._codec.name}'s start, {start}"),
            (low, first is not None and low < first, f"below the job's first block, {first}"),
            (high, last is not None and high > last, f"above the job's last block, {last}"),
        ):
            if wrong:
                place = batch.column("place")[pc.index(heights, height).as_py()].as_py()
                raise InvalidValueError(f"{self._place(place)}: block {height} is {reason}")
        before = self.span or (low, high)
        self.span = min(low, before[0]), max(high, before[1])

    def _check_key_sizes(self, columns: dict[str, Any], rows: Any) -> None:
        sizes = pa.repeat(0, len(rows))
        for name in self._codec.table.id:
            part = columns[self._slots[name]]
            sizes = pc.add(sizes, 8 if pa.types.is_primitive(part.type) else pc.binary_length(part))
        if (n := pc.index(pc.greater(sizes, MAX_KEY_BYTES), True).as_py()) >= 0:
            raise InvalidValueError(f"row {rows[n]}: its key has over {MAX_KEY_BYTES:,} bytes")

    def _sort(self, tick: Callable[[], None]) -> None:
        kind, unsorted, id = self._codec.kind, self._rows, self._id
        key = {"record": id, "series": [*id, "height"]}.get(kind, ["height", *id])
        order = [self._slots["time_at"]] if kind == "series" else ORDER
        check = {"event": self._check_equal, "entity": self._check_ordered}.get(kind)
        self._rows = BatchFile(self._scratch / "sorted", unsorted.schema)
        with self._rows.writing() as write:
            for batch in last_of_each(unsorted, key, [*order, "place"], check):
                write(batch)
                tick()
        unsorted.discard()
        merged = headers.merged(self._blocks, self._place)
        self._blocks = BatchFile(self._scratch / "blocks", headers.SCHEMA).fill(merged)
        headers.check_hashes_differ(self._blocks, self._place)

    def _check_equal(self, batch: Any, repeated: Any) -> None:
        """Refuse two events that have one id and different values. Exact repeats are allowed."""
        differing = pc.and_not(repeated, same_as_next(batch, ["height", *self._values]))
        if (n := pc.index(differing, True).as_py()) < 0:
            return
        codec, (one, other) = self._codec, batch.slice(n, 2).to_pylist()
        key = codec.table.key_of([one[slot] for slot in self._id])
        field = next(name for name, slot in self._slots.items() if one[slot] != other[slot])
        raise InvalidValueError(
            f"{self._place(other['place'])}: block {one['height']} has two {codec.name} events "
            f"with the id {show(codec.decode_key(key))} that differ in {field}, here and in "
            f"{self._place(one['place'])}; add what tells them apart to the key"
        )

    def _check_ordered(self, batch: Any, repeated: Any) -> None:
        """A write without a transaction index sorts first, which its log index may contradict."""
        transactions, logs = map(batch.column, ORDER)
        mixed = pc.and_(transactions[:-1].is_null(), transactions[1:].is_valid())
        unclear = pc.and_(pc.and_(repeated, mixed), pc.greater(logs[:-1], logs[1:]))
        if (n := pc.index(unclear, True).as_py()) >= 0:
            one, other = map(self._place, batch.column("place")[n : n + 2].to_pylist())
            raise InvalidValueError(
                f"{one}: it has no transaction index, so it could come before or after the write "
                f"to the same key in {other}; give every row one, or ignore that column"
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

"""Reading one block's state."""

from __future__ import annotations

import builtins
import decimal
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from state_store.bookkeeping.coverage import check_some_retained
from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError, show
from state_store.fields.encodings import EXACT
from state_store.finding import search
from state_store.reads import by_key, listing
from state_store.reads.references import pin_at
from state_store.results import Page
from state_store.schema.codec import Codec
from state_store.schema.declarations import E, R, Row
from state_store.storage import Rows

if TYPE_CHECKING:
    import pyarrow


class View:
    """The state at one `height`, which is None if the store had no blocks.

    It holds no lock. Its reads raise `NoSuchBlockError` once a revert goes below that height or
    their table is rewritten at or below it, and otherwise what `Store.get_as_of` raises.
    """

    def __init__(self, reader: Reader, at: object) -> None:
        self._reader = reader
        head, self._pin = pin_at(reader, at)
        self.height: int | None = self._pin.height if self._pin else None
        if self._pin:  # a height that no entity retains is refused now, not at the first read
            check_some_retained(reader, head, self._pin.height)

    def get(self, entity: type[E], key: Any) -> E | None:
        """The row with this key, or None if it was not there."""
        return self.get_many(entity, [key])[0]

    def get_many(self, entity: type[E], keys: Iterable[Any]) -> builtins.list[E | None]:
        """The rows with these keys, in the same order."""
        codec = self._reader.codec(entity, "entity")
        if self._pin is None:
            return [None for _ in codec.encode_keys(keys)]
        return by_key.get_many(self._reader, codec, keys, self._pin)

    def find(
        self,
        entity: type[Row],
        where: Mapping[str, Any] | None = None,
        *,
        order_by: str | Sequence[str] = (),
        limit: int = 100,
        after: str | None = None,
    ) -> Page[Any]:
        """`Store.find`, for an entity or events."""
        if self._pin is None:
            return search.nothing(self._reader, entity, where, order_by, limit, after)
        return search.find(self._reader, entity, where, order_by, limit, after, self._pin)

    def explain(
        self,
        entity: type[Row],
        where: Mapping[str, Any] | None = None,
        *,
        order_by: str | Sequence[str] = (),
    ) -> str:
        """`Store.explain`."""
        return search.explain(self._reader, entity, where, order_by, self._pin)

    def list(
        self,
        entity: type[E],
        prefix: tuple[Any, ...] = (),
        *,
        limit: int = 100,
        after: Any = None,
        reverse: bool = False,
    ) -> Page[E]:
        """A page of rows in key order, as `Store.list_current` gives."""
        codec = self._reader.codec(entity, "entity")
        fetch = partial(listing.pinned, self._pin, codec)
        return listing.page(codec, fetch, prefix, limit, after, reverse)

    def scan(self, entity: type[R]) -> Iterator[R]:
        """Every row in key order, or every event up to this height, in bounded memory."""
        codec = self._reader.codec(entity, "entity", "event")
        return listing.flatten(map(partial(map, codec.decode), self._pages(codec)))

    def count(self, entity: type[Row]) -> int:
        """The number of rows that `scan` gives."""
        codec = self._reader.codec(entity, "entity", "event").only()
        return sum(map(len, self._pages(codec)))

    def sum(self, entity: type[Row], field: str) -> Any:
        """The exact sum of a numeric field, leaving out None. Floats are rounded only once."""
        codec = self._reader.codec(entity, "entity", "event")
        if not (field in list(codec.fields) and codec.types[field].numeric):
            raise InvalidValueError(f"{codec.name} has no numeric field {show(field)} to sum")
        codec = codec.only(field)
        position, decode = codec.table.positions[field], codec.types[field].decode
        stored = (row[position] for rows in self._pages(codec) for row in rows)
        present = (value for value in stored if value is not None)
        values = map(decode, present) if decode else present
        if (number := codec.types[field].python) is float:
            try:
                return math.fsum(values)
            except (OverflowError, ValueError) as error:
                raise InvalidValueError(f"{codec.name}.{field} has no sum: {error}") from None
        with decimal.localcontext(EXACT):
            return sum(values, number(0))

    def to_arrow(self, entity: type[Row]) -> pyarrow.Table:
        """What `scan` gives, as an Arrow table. Big integers and decimals are decimal text."""
        from state_store.reads.arrow import to_table

        codec = self._reader.codec(entity, "entity", "event")
        return to_table(codec, self._pages(codec))

    def _pages(self, codec: Codec) -> Iterator[Rows]:
        return listing.whole_table(self._reader, codec, self._pin)

"""Converting a batch of a file, and saying where in the file a bad value is."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from state_store.errors import InvalidValueError, show
from state_store.jobs.importing.conversion import Converter, Target
from state_store.jobs.importing.notations import Unreadable
from state_store.jobs.importing.source import Batch, Source


class Cells:
    """One batch of a file, which knows where its values came from."""

    def __init__(self, source: Source, converter: Converter, batch: Batch) -> None:
        self._source, self._names, self._converter = source, source.names, converter
        self.batch = batch

    def where(self, mask: Any) -> Cells:
        columns = {n: column.filter(mask) for n, column in self.batch.columns.items()}
        return Cells(self._source, self._converter, Batch(self.batch.rows.filter(mask), columns))

    def get(self, n: int, target: Target) -> Any:
        column = self.batch.columns[n]
        if target.is_key and target.any_text:
            self._source.check_unpadded(n, column)
        try:
            return self._converter.convert(column, target)
        except Unreadable as refusal:
            value = column[refusal.index]
            if pa.types.is_temporal(value.type):
                value = value.cast(pa.string())
            found = f"cannot take {show(value.as_py())}" if value.is_valid else "it is empty"
            name = show(self._names[n]) if self._names[n].strip() else n + 1
            raise InvalidValueError(
                f"row {self.batch.rows[refusal.index]}, column {name}: {found}: {refusal}"
            ) from None

    def name_as(self, n: int, target: Target) -> Any:
        """A column's name as a value."""
        try:
            return self._converter.convert(pa.array([self._names[n].strip()]), target)[0]
        except Unreadable as refusal:
            raise InvalidValueError(
                f"column {show(self._names[n])} is not an id of the series ({refusal}); ignore "
                "it, or map the columns of id and value"
            ) from None

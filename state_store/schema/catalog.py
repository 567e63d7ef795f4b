"""A handle's declarations, held against the ones in the store."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import msgspec

from state_store.errors import (
    DeclarationError,
    InvalidValueError,
    NotMigratedError,
    SchemaMismatchError,
)
from state_store.schema.codec import Codec, codec_of
from state_store.schema.declarations import Row, check_holds_key, revive
from state_store.schema.stored import Declaration
from state_store.storage import StoredRow

load_declaration = msgspec.json.Decoder(Declaration).decode


class Catalog:
    """The declarations at one revision of the store. It remembers what it has checked."""

    def __init__(
        self,
        revision: int,
        catalog: Iterable[StoredRow],
        declared: Mapping[str, type[Row]] | None,
        start_block: int | None,
        unfinished: bool = False,
    ) -> None:
        self.revision = revision
        self.stored = {name: load_declaration(text) for name, text in catalog}
        #: The first height of each table that is written in blocks.
        self.starts = {
            name: stored.start or 0 for name, stored in self.stored.items() if stored.in_blocks
        }
        #: Whether another handle is copying into this store, or died doing so.
        self.unfinished = unfinished
        self._start_block = start_block
        self._folded = {name.lower(): stored for name, stored in self.stored.items()}
        self._whole: dict[str, Codec] = {}
        self._readable: dict[type[Row], Codec] = {}
        self._writable: dict[type[Row], Codec] = {}
        if declared is None:
            declared = {name: self.whole(name).cls for name in self.stored}
        self.declared = declared

    def check_finished(self) -> None:
        if self.unfinished:
            raise NotMigratedError(
                "this store is a copy that has not finished; wait, or drop it and copy again"
            )

    def whole(self, name: str) -> Codec:
        """The codec of a stored table with all of its fields, declared here or not."""
        if name not in self._whole:
            self._whole[name] = codec_of(revive(self.stored[name]))
        return self._whole[name]

    def readable(self, cls: type[Row]) -> Codec:
        try:
            return self._readable[cls]
        except (KeyError, TypeError):
            codec = codec_of(cls)
        self.check_finished()
        name = codec.name
        if name not in self.declared:
            raise InvalidValueError(f"{name} is not among this handle's tables; connect with it")
        if name not in self.stored:
            raise NotMigratedError(f"the store has no table {name}; call migrate()")
        if self.merge(codec.declaration) != self.stored[name]:
            raise NotMigratedError(f"{name} has new fields, references or indexes; call migrate()")
        self._readable[cls] = codec
        return codec

    def writable(self, cls: type[Row]) -> Codec:
        if cls not in self._writable:
            codec = self.readable(cls)
            stored = self.stored[codec.name].fields
            if lacking := [field.name for field in stored if field.name not in codec.fields]:
                raise SchemaMismatchError(
                    f"cannot write {codec.name}: the store has fields that this handle lacks "
                    f"({', '.join(lacking)}), and a write would erase them; declare them"
                )
            self._writable[cls] = codec
        return self._writable[cls]

    @cached_property
    def block_tables(self) -> list[str]:
        """The names of the declared tables that are written in blocks."""
        codecs = [self.readable(cls) for cls in self.declared.values()]
        return [codec.name for codec in codecs if codec.name in self.starts]

    @cached_property
    def entities(self) -> list[Codec]:
        """The declared entities."""
        return [codec_of(cls) for cls in self.declared.values() if cls.__kind__ == "entity"]

    def merge(self, declared: Declaration) -> Declaration:
        """What the store would keep after migrating. Raises `SchemaMismatchError` if it can't."""
        name, start = declared.name, declared.start
        if start is None and declared.in_blocks:
            start = self._start_block
        stored = self._folded.get(name.lower())
        if stored is None:
            return msgspec.structs.replace(
                declared, start=(start or 0) if declared.in_blocks else None
            )
        if differences := list(_differences(declared, start, stored)):
            raise SchemaMismatchError(
                f"{name} differs from the stored table: {'; '.join(differences)}. Only tables, "
                "optional fields, references and indexes can be added; give a changed table a new "
                "name"
            )
        fields = {field.name: field for field in stored.id + stored.fields}
        for field in declared.id + declared.fields:
            old = fields.get(field.name, field)
            indexed, ref = field.indexed or old.indexed, field.ref or old.ref
            fields[field.name] = msgspec.structs.replace(field, indexed=indexed, ref=ref)
        merged, width = tuple(fields.values()), len(stored.id)
        indexes = tuple(dict.fromkeys(stored.indexes + declared.indexes))
        return msgspec.structs.replace(
            stored, id=merged[:width], fields=merged[width:], indexes=indexes
        )


def _differences(declared: Declaration, start: int | None, stored: Declaration) -> Iterator[str]:
    def id_of(declaration: Declaration) -> str:
        return f"({', '.join(field.name for field in declaration.id)})"

    for what, here, there in (
        ("name", declared.name, stored.name),
        ("kind", declared.kind, stored.kind),
        ("id", id_of(declared), id_of(stored)),
        ("start block", stored.start if start is None else start, stored.start),
    ):
        if here != there:
            yield f"its {what} is {here} here and {there} in the store"
    kept = {field.name.lower(): field for field in stored.id + stored.fields}
    for field in declared.id + declared.fields:
        old = kept.pop(field.name.lower(), None)
        if old is None:
            if not field.optional:
                yield f"{field.name} is new and not optional"
        elif old.name != field.name:
            yield f"{field.name} is spelt {old.name} in the store"
        elif old.describe() != field.describe():
            yield f"{field.name} is {field.describe()} here and {old.describe()} in the store"
        elif old.ref and field.ref and old.ref != field.ref:
            yield f"{field.name} refers to {field.ref} here and to {old.ref} in the store"
    for old in kept.values():
        if not old.optional:
            yield f"the stored field {old.name} is missing here"


def by_name(entities: Iterable[type[Row]]) -> dict[str, type[Row]]:
    """A handle's tables. Raises `DeclarationError` if names clash or a `Ref` does not fit."""
    if not isinstance(entities, Iterable):
        raise DeclarationError("entities must be a list of declared classes")
    folded: dict[str, type[Row]] = {}
    for cls in entities:
        try:
            name = codec_of(cls).name
        except InvalidValueError as error:
            raise DeclarationError(str(error)) from None
        if folded.setdefault(name.lower(), cls) is not cls:
            raise DeclarationError(f"two tables are named {name}, letter case aside")
    tables = {cls.__declaration__.name: cls for cls in folded.values()}
    _check_refs(tables)
    return tables


def _check_refs(tables: Mapping[str, type[Row]]) -> None:
    """Hold each `Ref` against its table, if that is among these. Another handle may have it."""
    misspelt = {name.lower(): name for name in tables}
    by_class = {cls.__name__: name for name, cls in tables.items()}
    for name, cls in tables.items():
        for field in codec_of(cls).fields.values():
            where, ref = f"{name}.{field.name}", field.ref or ""
            if ref in tables:
                check_holds_key(where, cls.__types__[field.name], tables[ref])
            elif meant := misspelt.get(ref.lower()) or by_class.get(ref):
                raise DeclarationError(
                    f'{where} refers to {ref}, but that table is named {meant}; use Ref("{meant}")'
                )

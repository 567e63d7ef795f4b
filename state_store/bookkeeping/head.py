"""The head: one small document that every read is checked against and every commit replaces."""

from __future__ import annotations

import msgspec
from msgspec import Struct, field

from state_store.bookkeeping.large_rows import Sizes, page_rows
from state_store.bookkeeping.spans import Spans
from state_store.errors import BackendError, FormatVersionError
from state_store.storage.layout import FORMAT_VERSION


class ChainEnd(Struct, frozen=True):
    """The end of the recorded chain, which the next block must agree with."""

    tip: int | None = None
    #: The height and the hash of the newest recorded block.
    newest: int | None = None
    hash: str | None = None
    #: The latest recorded timestamp, and its fraction of a second.
    time: int | None = None
    microsecond: int = 0

    @property
    def height(self) -> int:
        """The tip, or -1 if there is none."""
        return -1 if self.tip is None else self.tip


class Head(Struct, omit_defaults=True):
    """A field with a `name` is stored under that name."""

    format: int
    #: The first revision. It comes from the clock, so a store that is made again repeats none.
    created: int
    revision: int
    #: The revision that last changed the declarations.
    catalog_revision: int = field(name="schema")
    #: The handle that is copying into this store, until it is done.
    unfinished: str | None = None
    chain: ChainEnd = field(default=ChainEnd(), name="tail")
    #: The handle that last moved the tip, and the revision in which it did.
    tip_writer: tuple[str, int] = field(default=("", 0), name="mover")
    #: The last revision that each recent handle committed, oldest first.
    writers: dict[str, int] = {}
    covered: dict[str, Spans] = {}
    floors: dict[str, int] = {}
    #: For each table, the revision in which a range of it was last written.
    rewritten: dict[str, int] = {}
    #: The position of the newest entry in the log.
    position: int = 0
    #: The position of the newest entry that reverted or replaced heights.
    undo_position: int = field(default=0, name="upset")
    #: The position of the newest entry that prune has removed from the log.
    pruned_position: int = field(default=0, name="dropped")
    #: The position of the newest entry that reverted or replaced heights, and was removed.
    pruned_undo_position: int = field(default=0, name="dropped_upset")
    large_rows: dict[str, Sizes] = {}
    #: During an upgrade, the height from which hashes may not be stored as their keys yet.
    unkeyed_from: int | None = None
    #: Whether two heights hold two spellings of one hash, which format 1 allowed.
    shared_hashes: bool = False

    @property
    def tip(self) -> int | None:
        return self.chain.tip

    @property
    def height(self) -> int:
        """The tip, or -1 if there is none."""
        return -1 if (tip := self.chain.tip) is None else tip

    @property
    def upgraded(self) -> bool:
        return self.format == FORMAT_VERSION and self.unkeyed_from is None

    def page_rows(self, name: str) -> int:
        return page_rows(self.large_rows.get(name, {}) if self.format > 1 else None)


class _Stamp(Struct):
    format: int


_decode_stamp = msgspec.json.Decoder(_Stamp).decode
_decode_head = msgspec.json.Decoder(Head).decode


def load_head(text: str) -> Head:
    try:
        version = _decode_stamp(text).format
        if version <= FORMAT_VERSION:
            return _decode_head(text)
    except msgspec.DecodeError as error:
        raise BackendError(f"the store's head is damaged ({error}); restore a copy") from None
    raise FormatVersionError(
        f"the store has format {version}, and this release reads up to {FORMAT_VERSION}; "
        "upgrade state-store"
    )

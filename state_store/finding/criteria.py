"""The checked arguments of one `find`, and the tokens for its pages."""

from __future__ import annotations

from base64 import b64decode, urlsafe_b64encode
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from state_store.errors import InvalidValueError, show
from state_store.fields.types import INT
from state_store.finding import filters, order
from state_store.finding.order import Order, Position
from state_store.schema.codec import Codec
from state_store.storage.conditions import Comparison, Condition, terms

_CHECK_BYTES = 8


class Criteria(NamedTuple):
    codec: Codec
    condition: Condition
    order: Order

    @property
    def text(self) -> str:
        """The same for queries that ask the same, whatever the order of their filters' items."""
        order = self.order
        return f"{self.codec.name}{order.columns}{order.descending}{_spelt(self.condition)}"

    def token(self, position: Position) -> str:
        """A position, behind a checksum of it and of this query."""
        packed = msgspec.msgpack.encode(position)
        return urlsafe_b64encode(self._checksum(packed) + packed).rstrip(b"=").decode()

    def position(self, token: object) -> Position | None:
        """What `token` made. Raises `InvalidValueError` unless it was for this query."""
        if token is None:
            return None
        try:
            if isinstance(token, str):
                data = b64decode(token + "=" * (-len(token) % 4), b"-_", validate=True)
                if data[:_CHECK_BYTES] == self._checksum(packed := data[_CHECK_BYTES:]):
                    return self._checked(msgspec.msgpack.decode(packed, type=tuple))
        except (ArithmeticError, LookupError, TypeError, ValueError, msgspec.DecodeError):
            pass
        raise InvalidValueError(
            f"after cannot be {show(token)}: it must be the `next` of a page of {self.codec.name} "
            "with the same where and order_by"
        )

    def _checksum(self, packed: bytes) -> bytes:
        return blake2b(self.text.encode() + packed, digest_size=_CHECK_BYTES).digest()

    def _checked(self, position: Position) -> Position:
        """The checksum is no secret, so each value must prove to be a stored form."""
        for column, optional, value in zip(
            self.order.columns, self.order.optional, position, strict=True
        ):
            of_type = self.codec.types.get(column, INT)
            if not (value is None and optional) and (
                of_type.encode(of_type.decode(value) if of_type.decode else value) != value
            ):
                raise ValueError
        return position


def _spelt(condition: Condition) -> str:
    """A condition as text that does not depend on the order of its parts or its values."""
    if not isinstance(condition, Comparison):
        return f"{type(condition).__name__}({','.join(sorted(map(_spelt, condition.parts)))})"
    value = condition.value
    values = sorted(map(repr, value)) if isinstance(value, frozenset) else value
    return repr((condition.column, condition.operator, condition.negated, values))


def parse(codec: Codec, where: object, order_by: object) -> Criteria:
    condition = filters.parse(codec, where)
    fixed = frozenset(
        it.column
        for it in (terms(condition) if codec.kind == "series" else ())
        if isinstance(it, Comparison) and it.operator == "in" and not it.negated
        if len(it.value) == 1
    )
    return Criteria(codec, condition, order.parse(codec, order.names_in(order_by), fixed))

"""Column types that take and give Python values, whatever the database holds."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from state_store.errors import BackendError, InvalidValueError
from state_store.fields.encodings import encode_as, encode_big, unboxed
from state_store.fields.types import BIG_INTEGERS, DECIMALS, ENUM, TYPES, FieldType, list_name
from state_store.sql.dialect import Dialect, Native

#: The names of the types whose stored form SQL can at most compare and sort.
ENCODED = {name for name, it in TYPES.items() if it.sql_family} | {
    list_name(item, optional=optional) for item in (*TYPES, ENUM) for optional in (False, True)
}


def _for_pandas() -> bool:
    """Whether `read_sql` is fetching. It makes floats of decimals, and of ints beside a None.

    Only the call stack shows this, as pandas makes the same calls as any other user of the engine.
    """
    frame = inspect.currentframe() if "pandas" in sys.modules else None
    while frame and frame.f_globals.get("__name__") != "pandas.io.sql":
        frame = frame.f_back
    return frame is not None


def _null_integer() -> Any:
    return sys.modules["pandas"].NA if _for_pandas() else None


class Integer(sa.TypeDecorator[int]):
    impl = sa.BigInteger
    cache_ok = True

    class Comparator(sa.TypeDecorator.Comparator[int], sa.Integer.Comparator[int]):
        """Gives the result of integer arithmetic this type too, so that overflow is caught."""

        def operate(self, op: Any, *other: Any, **keywords: Any) -> Any:
            return self._retyped(super().operate(op, *other, **keywords))

        def reverse_operate(self, op: Any, other: Any, **keywords: Any) -> Any:
            return self._retyped(super().reverse_operate(op, other, **keywords))

        def _retyped(self, expression: Any) -> Any:
            if isinstance(expression.type, sa.Integer):
                expression.type = self.type
            return expression

    comparator_factory = Comparator

    def coerce_compared_value(self, op: Any, value: Any) -> Any:
        return self.impl_instance.coerce_compared_value(op, unboxed(value))

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        if value is None:
            return _null_integer()
        if isinstance(value, float) and abs(value) >= 2**63:
            raise BackendError("an integer expression overflowed 64 bits; compute it in Python")
        return int(value) if value % 1 == 0 else value  # PostgreSQL's sums are decimals


class Converted(sa.types.UserDefinedType[Any]):
    """A column whose values pass through their type's encoder and the backend's own conversion."""

    cache_ok = True

    def __init__(self, field_type: FieldType, label: str, native: Native | None) -> None:
        self.field_type = field_type
        self.label = label
        self.family = field_type.sql_family
        self.native = native

    def get_col_spec(self, **_: object) -> str:
        raise InvalidValueError(f"nothing can be cast to the stored form of {self.label}")

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], Any]:
        # A bound may lie outside the column's range, as in `amount > -1`.
        encode = encode_big if self.family == BIG_INTEGERS else self.field_type.encode
        native = self.native

        def bind(value: Any) -> Any:
            if value is None:
                return None
            stored = encode_as(f"a value for {self.label}", encode, value)
            return native.to_database(stored) if native else stored

        return bind

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        decode, native, family = self.field_type.decode, self.native, self.family

        def result(value: Any) -> Any:
            if value is None:
                return _null_integer() if family == BIG_INTEGERS else None
            if native and family == BIG_INTEGERS:
                return int(value)  # a sum may pass 256 bits
            stored = native.from_database(value) if native else value
            value = decode(stored) if decode else stored
            return format(value, "f") if family == DECIMALS and _for_pandas() else value

        return result


class Text(Converted):
    """A converted column that also has the operators of text, such as `like`."""

    cache_ok = True
    comparator_factory = sa.String.Comparator


#: SQLAlchemy's types for the values that are stored as they are.
_PLAIN: dict[type, sa.types.TypeEngine[Any]] = {
    int: Integer(),
    float: sa.Double(),
    bool: sa.Boolean(),
    bytes: sa.LargeBinary(),
}


def column_type(field_type: FieldType, label: str, dialect: Dialect) -> sa.types.TypeEngine[Any]:
    plain = field_type.python is field_type.stored and not field_type.sql_family
    if plain and field_type.stored in _PLAIN:
        return _PLAIN[field_type.stored]
    kind = Text if plain else Converted
    return kind(field_type, label, dialect.natives.get(field_type.name))

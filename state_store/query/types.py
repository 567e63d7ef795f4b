"""Column types that take and give Python values, whatever the database holds."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import sqlalchemy as sa

from state_store.errors import BackendError, InvalidValueError
from state_store.fields.types import ValueType, encode_as, encode_big, unboxed
from state_store.sql.dialect import Dialect, Native

#: The types whose stored form only compares and sorts, by the family that they compare within.
ENCODED = {
    "UInt256": "big integer",
    "Int256": "big integer",
    "Decimal": "decimal",
    "Address": "hex",
    "Hex": "hex",
    "datetime": "time",
}
_PLAIN: dict[str, sa.types.TypeEngine[Any]] = {
    "float": sa.Double(),
    "bool": sa.Boolean(),
    "bytes": sa.LargeBinary(),
}


def _for_pandas() -> bool:
    """Whether `read_sql` is fetching. It makes floats of decimals, and of ints beside a null."""
    frame: FrameType | None = sys._getframe() if "pandas" in sys.modules else None
    while frame and frame.f_globals.get("__name__") != "pandas.io.sql":
        frame = frame.f_back
    return frame is not None


def _null_integer() -> Any:
    return sys.modules["pandas"].NA if _for_pandas() else None


class Integer(sa.TypeDecorator[int]):
    impl = sa.BigInteger
    cache_ok = True

    class Comparator(sa.TypeDecorator.Comparator[int], sa.Integer.Comparator[int]):
        """Integer arithmetic keeps this type, and so its checks."""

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

    def __init__(self, value_type: ValueType, label: str, native: Native | None) -> None:
        self.value_type = value_type
        self.label = label
        self.family = ENCODED.get(value_type.name)
        self.native = native

    def get_col_spec(self, **_: object) -> str:
        raise InvalidValueError(f"nothing can be cast to the stored form of {self.label}")

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], Any]:
        # A bound may lie outside the column's range, as in `amount > -1`.
        encode = encode_big if self.family == "big integer" else self.value_type.encode
        native = self.native

        def bind(value: Any) -> Any:
            if value is None:
                return None
            stored = encode_as(f"a value for {self.label}", encode, value)
            return native.to_database(stored) if native else stored

        return bind

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        decode, native, family = self.value_type.decode, self.native, self.family

        def result(value: Any) -> Any:
            if value is None:
                return _null_integer() if family == "big integer" else None
            if native and family == "big integer":
                return int(value)  # a sum may pass 256 bits
            stored = native.from_database(value) if native else value
            value = decode(stored) if decode else stored
            return format(value, "f") if family == "decimal" and _for_pandas() else value

        return result


class Text(Converted):
    """Converted, with the operators of text."""

    cache_ok = True
    comparator_factory = sa.String.Comparator


def column_type(value_type: ValueType, label: str, dialect: Dialect) -> sa.types.TypeEngine[Any]:
    if value_type.name == "int":
        return Integer()
    if value_type.name in _PLAIN:
        return _PLAIN[value_type.name]
    kind = Text if value_type.name == "str" else Converted
    return kind(value_type, label, dialect.natives.get(value_type.name))

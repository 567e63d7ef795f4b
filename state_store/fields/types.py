"""The table of field types, with what each one is in storage, text, JSON, Arrow, SQL and gRPC.

Other modules ask for a type's traits and never for its name, so a new type is one more entry here.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime
from decimal import Decimal
from enum import Enum, StrEnum
from functools import partial
from operator import attrgetter
from types import GenericAlias
from typing import Annotated, Any, TypeAlias

from state_store.errors import show
from state_store.fields import encodings, text


@dataclass(frozen=True, eq=False, repr=False)
class FieldType:
    """A type of field. With the default traits, its values are text in every outside format."""

    #: The name that a stored declaration has for the type.
    name: str
    #: The class of the stored form: int, float, bool, str or bytes.
    stored: type
    encode: Callable[[Any], Any]
    #: None if the stored form is the value.
    decode: Callable[[Any], Any] | None = None
    _: KW_ONLY
    #: The class of the values that a row holds.
    python: Any
    #: Whether that class alone declares the type. Otherwise `Annotated[python, type]` does.
    bare: bool = False
    #: The most bytes that the stored form takes, or None if that depends on the value.
    size: int | None = None
    can_be_key: bool = False
    #: Whether stored forms compare and sort as their values do, which an index needs.
    ordered: bool = True
    #: Whether values are free text, in which every character counts, even a space at the end.
    textual: bool = False
    #: Whether values are strings of bytes, which text spells in hex.
    binary: bool = False
    #: Whether a number may be negative.
    signed: bool = True
    #: Whether values are JSON documents, which a JSON file holds as they are and not in quotes.
    document: bool = False
    #: The only values that an enum takes.
    members: tuple[str, ...] = ()
    #: The type of a list's items, and whether they may be None.
    item: FieldType | None = None
    optional_items: bool = False
    #: Gives a value as text, without loss.
    to_text: Callable[[Any], str] = str
    #: Reads that text as something that `encode` takes, or raises `ValueError`.
    from_text: Callable[[str], Any] = str
    #: Gives a value in a form that any JSON parser keeps. None if that form is its text.
    to_json: Callable[[Any], Any] | None = None
    #: The alias of an Arrow type that holds the stored form. None if Arrow gets the value's text,
    #: or a list of what it gets for `item`.
    arrow: str | None = None
    #: Set if SQL can at most compare and sort the stored form. Types of one family go together.
    sql_family: str | None = None
    #: The member of gRPC's `Value` that carries a value. If it is "text", `encode` must take text.
    grpc: str = "text"
    #: Expressions in the value `@` that compiled codecs use, to save a call for each field. They
    #: may use `INLINE_NAMES`, and `{call}` stands for `encode` or `decode`.
    inline_encode: str = "{call}(@)"
    inline_decode: str = "{call}(@)"

    @property
    def numeric(self) -> bool:
        return self.python in (int, float, Decimal)

    def text_of(self, stored: Any) -> str:
        """A stored form as text that an import reads back exactly."""
        return self.to_text(self.decode(stored) if self.decode else stored)

    def __repr__(self) -> str:
        return self.name


INLINE_NAMES = {"from_bytes": int.from_bytes, "BIAS": encodings.BIAS}
BIG_INTEGERS, DECIMALS = "big integer", "decimal"
ENUM = "enum"


def big_integer_type(name: str, bits: int, *, signed: bool) -> FieldType:
    """The type of integers of `bits` bits, counting the sign. Arrow and JSON get them as text."""
    bits -= signed
    expected = f"from {f'-2**{bits}' if signed else 0} to 2**{bits}-1"
    return FieldType(
        name,
        bytes,
        encodings.big_encoder(bits, signed, expected),
        encodings.decode_big,
        python=int,
        size=1 + (bits + 7) // 8,
        can_be_key=True,
        signed=signed,
        from_text=text.parse_integer,
        sql_family=BIG_INTEGERS,
        grpc="big",
        inline_decode="from_bytes(@) - BIAS[@[0]]",
    )


def enum_type(members: type[Enum]) -> FieldType:
    """The type of a string enum. It takes a member or its value."""
    by_value = {member.value: member for member in members}

    def encode(value: Any) -> str:
        if isinstance(value, members):
            return encodings.encode_str(value.value)
        if type(value) is str and value in by_value:
            return value
        raise ValueError(f"expected one of {show(list(by_value))}")

    return FieldType(
        ENUM,
        str,
        encode,
        by_value.__getitem__,
        python=members,
        can_be_key=True,
        textual=True,
        members=tuple(sorted(by_value)),
        to_text=attrgetter("value"),
        arrow="string",
    )


def list_name(item: str, *, optional: bool) -> str:
    return f"list[{item}{' | None' * optional}]"


def list_type(item: FieldType, *, optional: bool) -> FieldType:
    """The type of lists of another type. As text, a list is a JSON array."""
    name, to_json = list_name(item.name, optional=optional), item.to_json or item.to_text

    def as_json(values: list[Any]) -> list[Any]:
        return [None if value is None else to_json(value) for value in values]

    return FieldType(
        name,
        bytes,
        partial(encodings.encode_list, item.encode, optional),
        partial(encodings.decode_list, item.decode),
        python=list,
        ordered=False,
        members=item.members,
        item=item,
        optional_items=optional,
        to_text=lambda values: encodings.encode_json(as_json(values)),
        from_text=partial(text.parse_list, item.from_text, item.binary),
        to_json=as_json,
        sql_family=name,
        grpc="list",
    )


STR = FieldType(
    "str",
    str,
    encodings.encode_str,
    python=str,
    bare=True,
    can_be_key=True,
    textual=True,
    arrow="string",
)
BYTES = FieldType(
    "bytes",
    bytes,
    encodings.encode_bytes,
    python=bytes,
    bare=True,
    can_be_key=True,
    binary=True,
    to_text=encodings.decode_hex,
    from_text=text.parse_bytes,
    arrow="binary",
    grpc="binary",
)
INT = FieldType(
    "int",
    int,
    encodings.encode_int,
    python=int,
    bare=True,
    size=8,
    can_be_key=True,
    from_text=text.parse_integer,
    to_json=text.exact_json,
    arrow="int64",
    grpc="integer",
    inline_encode="(@ if type(@) is int and @.bit_length() < 64 else {call}(@))",
)
FLOAT = FieldType(
    "float",
    float,
    encodings.encode_float,
    python=float,
    bare=True,
    size=8,
    from_text=float,
    to_json=text.float_to_json,
    arrow="double",
    grpc="real",
)
BOOL = FieldType(
    "bool",
    bool,
    encodings.encode_bool,
    bool,
    python=bool,
    bare=True,
    size=1,
    can_be_key=True,
    from_text=text.parse_bool,
    to_json=bool,
    arrow="bool",
    grpc="boolean",
)
DECIMAL = FieldType(
    "Decimal",
    bytes,
    encodings.encode_decimal,
    encodings.decode_decimal,
    python=Decimal,
    bare=True,
    to_text=text.format_decimal,
    from_text=text.parse_decimal,
    sql_family=DECIMALS,
    grpc="decimal",
)
DATETIME = FieldType(
    "datetime",
    int,
    encodings.encode_datetime,
    encodings.decode_datetime,
    python=datetime,
    bare=True,
    size=8,
    can_be_key=True,
    to_text=lambda time: time.isoformat(),
    from_text=text.parse_time,
    arrow="timestamp[us]",
    sql_family="time",
    grpc="time",
)
UINT256 = big_integer_type("UInt256", 256, signed=False)
INT256 = big_integer_type("Int256", 256, signed=True)
BIGINT = replace(
    INT256, name="BigInt", encode=encodings.encode_bigint, size=1 + encodings.BIGINT_BITS // 8
)
HEX = FieldType(
    "Hex",
    bytes,
    encodings.encode_hex,
    encodings.decode_hex,
    python=str,
    can_be_key=True,
    binary=True,
    sql_family="hex",
    inline_decode="'0x' + @.hex()",
)
ADDRESS = replace(HEX, name="Address", encode=encodings.encode_address, size=20)
JSON = FieldType(
    "Json",
    str,
    encodings.encode_json,
    json.loads,
    python=Any,
    ordered=False,
    document=True,
    to_text=encodings.encode_json,
    from_text=json.loads,
    to_json=text.exact_json,
    arrow="string",
    grpc="json",
)

#: The types that take no parameter, by name.
TYPES = {
    it.name: it
    for it in (
        *(STR, BYTES, INT, FLOAT, BOOL, DECIMAL, DATETIME),
        *(UINT256, INT256, BIGINT, ADDRESS, HEX, JSON),
    )
}

UInt256: TypeAlias = Annotated[int, UINT256]
Int256: TypeAlias = Annotated[int, INT256]
BigInt: TypeAlias = Annotated[int, BIGINT]
Address: TypeAlias = Annotated[str, ADDRESS]
Hex: TypeAlias = Annotated[str, HEX]
Json: TypeAlias = Annotated[Any, JSON]


def type_for(hint: Any) -> FieldType | None:
    """The type that an annotation declares, once its markers and `| None` are taken off.

    A type that takes a parameter, as an enum does, is built here and undone in `hint_for`.
    """
    if isinstance(hint, FieldType):
        return hint
    if isinstance(hint, type) and issubclass(hint, Enum):
        values = [member.value for member in hint]
        return enum_type(hint) if values and all(isinstance(it, str) for it in values) else None
    return next((it for it in TYPES.values() if it.bare and it.python is hint), None)


def hint_for(field: str, name: str, members: tuple[str, ...]) -> Any:
    """The annotation for a field whose stored declaration has this type name and these members."""
    if name.startswith("list["):
        item = hint_for(field, name[5:-1].removesuffix(" | None"), members)
        return GenericAlias(list, item | None if name.endswith(" | None]") else item)
    if name == ENUM:
        return StrEnum(field, [(f"V{n}", value) for n, value in enumerate(members)])
    known = TYPES[name]
    return known.python if known.bare else Annotated[known.python, known]

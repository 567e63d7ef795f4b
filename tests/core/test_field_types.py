"""A field type is defined in one place, and every format follows from its traits."""

import json
from typing import Annotated
from uuid import UUID

import pyarrow as pa
import pytest
import sqlalchemy as sa

from state_store import Block, InvalidValueError, connect, declare, to_dict
from state_store.cli.app import run
from state_store.fields import types
from state_store.files.export import export_table
from state_store_server.tables import Table

UUID_TYPE = types.FieldType(
    "UUID",
    bytes,
    lambda value: UUID(str(value)).bytes,
    lambda stored: UUID(bytes=stored),
    python=UUID,
    bare=True,
    size=16,
    can_be_key=True,
    sql_family="uuid",
)
INT512 = types.big_integer_type("Int512", 512, signed=True)


@pytest.fixture(
    params=[
        (UUID_TYPE, UUID, UUID(int=9), UUID(int=2**127)),
        (INT512, Annotated[int, INT512], -(2**511), 2**500 + 1),
    ],
    ids=["UUID", "Int512"],
)
def added(request, monkeypatch, tmp_path):
    """A store with two rows of a type that was added to the table of types and nowhere else."""
    field_type, hint, low, high = request.param
    monkeypatch.setitem(types.TYPES, field_type.name, field_type)
    Thing = declare("thing", id=["id"], fields={"id": hint, "other": hint | None})
    rows = [Thing(id=low, other=high), Thing(id=high)]
    with connect(str(tmp_path / "store.db"), [Thing]) as store:
        store.migrate()
        store.apply_block(Block(0), rows)
        yield store, Thing, rows


def test_a_new_type_is_stored_in_order_and_given_as_json_and_arrow(added):
    store, Thing, rows = added
    assert list(store.at(0).scan(Thing)) == rows
    low, high = (str(row.id) for row in rows)
    as_text = [{"id": low, "other": high}, {"id": high, "other": None}]
    assert list(map(to_dict, rows)) == as_text
    assert store.at(0).to_arrow(Thing) == pa.Table.from_pylist(as_text)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_new_type_is_exported_and_imported(added, tmp_path, suffix):
    store, Thing, rows = added
    path, copy = tmp_path / f"things.{suffix}", str(tmp_path / "copy.db")
    export_table(store, Thing, path)
    with connect(copy, [Thing]) as other:
        other.migrate()
        assert run(["import", copy, "thing", str(path), "--first", "0", "--last", "0"]) == 0
        assert list(other.at(0).scan(Thing)) == rows


def test_a_new_type_is_compared_in_sql_and_guarded_from_arithmetic(added):
    store, Thing, rows = added
    c = store.columns(Thing)
    assert store.query_current(Thing, c.id > rows[0].id) == rows[1:]
    with pytest.raises(InvalidValueError, match="encoded form"):
        store.query_current(Thing, sa.func.abs(c.id) > 0)


def test_a_new_type_is_a_key_on_the_command_line(added, tmp_path, capsys):
    _, _, rows = added
    arguments = ["get", str(tmp_path / "store.db"), "thing", str(rows[1].id), "--json"]
    assert run(arguments) == 0
    assert json.loads(capsys.readouterr().out) == to_dict(rows[1])


def test_a_new_type_passes_through_grpc_messages(added):
    _, Thing, rows = added
    table = Table(Thing)
    assert list(map(to_dict, table.read_rows(map(table.write_row, rows)))) == list(
        map(to_dict, rows)
    )

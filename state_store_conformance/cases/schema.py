"""Declarations, migrations, namespaces and the life of a handle."""

from dataclasses import FrozenInstanceError, asdict
from typing import Annotated, Any

import pytest

from state_store import (
    ClosedError,
    Cursor,
    DeclarationError,
    Entity,
    Indexed,
    Key,
    NotMigratedError,
    ReadOnlyError,
    Record,
    Ref,
    SchemaMismatchError,
    Store,
    UInt256,
    declare,
)
from state_store_conformance.checks import current, observe, refused, retains
from state_store_conformance.stores import Stores
from state_store_conformance.tables import (
    Account,
    Allowance,
    Counter,
    Label,
    Price,
    Transfer,
    block,
    count_up,
    put,
    time_of,
    transfer,
)
from state_store_conformance.variants import case, case_keeping_all


class NotedAccount(Entity, name="account"):
    name: Key[str]
    amount: int
    note: str | None = None


class IndexedAccount(Entity, name="account"):
    name: Key[str]
    amount: Indexed[int]


class PoolState(Entity):
    id: Key[int]


def _table(name: str, *fields: str) -> Any:
    return declare(name, id=["id"], fields=dict.fromkeys(["id", *fields], int))


@case_keeping_all()
def only_migrate_creates_a_store(stores: Stores) -> None:
    store = stores.connect([Account])
    with pytest.raises(NotMigratedError):
        store.apply_block(block(1), [put("k", 1)])
    with pytest.raises(NotMigratedError):
        current(store)
    with pytest.raises(NotMigratedError):
        stores.connect([Account]).tip()
    store.migrate()
    count_up(store, [1])
    assert current(store) == 1


@case(Account)
def migrating_again_changes_nothing(store: Store, stores: Stores) -> None:
    store.apply_block(block(1), [put("k", 1)], cursor=Cursor("sync", "1"))
    before = observe(store)
    store.migrate()
    assert observe(stores.open(Account)) == before


@case_keeping_all(Allowance, PoolState, Transfer, Label, Price)
def a_handle_without_declarations_loads_those_in_the_store(store: Store, stores: Stores) -> None:
    store.apply_block(block(1), [Allowance(owner="a", slot=1, amount=2), transfer(0)])
    loaded = stores.connect()
    assert set(loaded.entities) == {"allowance", "pool_state", "transfer", "label", "price"}
    tables: Any = loaded.entities
    row: Any = loaded.get_current(tables["allowance"], ("a", 1))
    assert asdict(row) == {"owner": "a", "slot": 1, "amount": 2}
    assert len(list(loaded.events(tables["transfer"], where={"sender": "a"}))) == 1
    loaded.apply_block(block(2), [tables["pool_state"](id=7)])
    assert store.get_current(PoolState, 7) == PoolState(id=7)


@case_keeping_all()
def a_table_declared_at_run_time_is_the_same_table(stores: Stores) -> None:
    count_up(stores.open(Account), [1])
    table: Any = declare("account", id=["name"], fields={"name": str, "amount": int}, kind=Entity)
    row: Any = stores.open(table).get_current(table, "k")
    assert asdict(row) == {"name": "k", "amount": 1}
    with pytest.raises(FrozenInstanceError):
        row.amount = 2
    with pytest.raises(TypeError):
        table("k", 1)


@case(Account)
def a_new_optional_field_reads_none_in_old_versions(store: Store, stores: Stores) -> None:
    count_up(store, [90])
    store.apply_block(block(100), [put("k", 100)], cursor=Cursor("sync", "100"))
    store = stores.reopen(store, NotedAccount)
    assert store.get_current(NotedAccount, "k") == NotedAccount(name="k", amount=100)
    assert store.read_cursor("sync") == "100"
    noted = NotedAccount(name="k", amount=101, note="new")
    store.apply_block(block(101), [noted])
    assert store.get_current(NotedAccount, "k") == noted
    if retains(store, 100):
        assert store.get_as_of(NotedAccount, "k", 100) == NotedAccount(name="k", amount=100)
    store.revert_to(90)
    assert store.get_current(NotedAccount, "k") == NotedAccount(name="k", amount=90)


@case_keeping_all(NotedAccount)
def a_row_replaces_the_whole_stored_row(store: Store) -> None:
    store.apply_block(block(1), [NotedAccount(name="k", amount=1, note="old")])
    store.apply_block(block(2), [NotedAccount(name="k", amount=2)])
    assert store.get_current(NotedAccount, "k") == NotedAccount(name="k", amount=2, note=None)


@case_keeping_all()
def an_index_can_be_added_and_older_handles_still_write(stores: Stores) -> None:
    old = stores.open(Account)
    count_up(old, [1])
    new = stores.open(IndexedAccount)
    count_up(old, [2])
    assert [v.row.amount for v in new.history(IndexedAccount, "k")] == [1, 2]


@case_keeping_all()
def references_and_indexes_are_added_to_history_and_kept_in_the_store(stores: Stores) -> None:
    def pet(owner: Any, **options: Any) -> Any:
        fields = {"id": int, "owner": owner, "age": int}
        return declare("pet", id=["id"], fields=fields, **options)

    plain = pet(str)
    old = stores.open(Account, plain)
    old.apply_blocks((block(n), [plain(id=n % 2, owner="k", age=n)]) for n in (1, 2, 3))
    linked = pet(Annotated[str, Ref(Account)], indexes=[("owner", "age")])
    with pytest.raises(NotMigratedError):
        stores.connect([Account, linked]).find(linked)
    stores.open(Account, linked)
    old.migrate()
    old.apply_block(block(4), [plain(id=2, owner="k", age=0)])
    loaded = stores.connect()
    table: Any = loaded.entities["pet"]
    assert table.__declaration__.fields == linked.__declaration__.fields
    assert "owner, age" in loaded.explain(table, {"owner": "k"}, order_by="age")
    for at, ages in (2, [1, 2]), (None, [0, 2, 3]):
        found = loaded.find(table, {"owner": "k"}, order_by="age", at=at)
        assert [row.age for row in found.rows] == ages
    with pytest.raises(SchemaMismatchError, match="owner refers to label here and to account"):
        stores.open(pet(Annotated[str, Ref("label")]))


@case_keeping_all(NotedAccount)
def an_index_is_refused_if_a_stored_value_is_too_long_for_it(store: Store, stores: Stores) -> None:
    class Searched(NotedAccount, name="account", indexes=[("note", "amount")]):
        pass

    store.apply_block(block(1), [NotedAccount(name="k", amount=1, note="x" * 1016)])
    store.apply_block(block(2), [NotedAccount(name="k", amount=1, note="x" * 1017)])
    store.apply_block(block(3), [NotedAccount(name="k", amount=1)])
    with pytest.raises(SchemaMismatchError, match=r"account\.note.*'k'.*1,017 bytes.*1,016"):
        stores.open(Searched)
    store.revert_to(1)
    assert len(stores.open(Searched).find(Searched, {"note": "x" * 1016}).rows) == 1


@case_keeping_all()
def a_handle_that_lacks_a_stored_field_reads_but_cannot_write(stores: Stores) -> None:
    old = stores.open(Account, Counter)
    count_up(old, [1])
    new = stores.open(NotedAccount, Counter)
    with refused(old, SchemaMismatchError) as caught:
        old.apply_block(block(2), [put("k", 2)])
    assert "note" in str(caught.value)
    new.apply_block(block(2), [NotedAccount(name="k", amount=2, note="filled")])
    assert current(old) == 2
    old = stores.reopen(old, Account, Counter)
    with refused(old, SchemaMismatchError):
        old.apply_block(block(3), [put("k", 3)])
    with refused(old, SchemaMismatchError):
        old.write_block(block(2), [put("k", 3)])
    old.apply_block(block(3), [Counter(name="k", amount=3)])
    assert new.get_current(NotedAccount, "k") == NotedAccount(name="k", amount=2, note="filled")


@case_keeping_all()
def any_other_difference_is_refused_by_name_and_migrates_nothing(stores: Stores) -> None:
    store = stores.open(Account)
    count_up(store, [1])
    fields: dict[str, Any] = {"name": str, "amount": int}
    differences: list[tuple[str, Any]] = [
        ("amount", declare("account", id=["name"], fields={**fields, "amount": UInt256})),
        ("extra", declare("account", id=["name"], fields={**fields, "extra": int})),
        ("account", declare("account", id=["name", "amount"], fields=fields)),
        ("account", declare("account", id=["name"], fields=fields, kind=Record)),
    ]
    for word, table in differences:
        other = stores.connect([Counter, table])
        with refused(store, SchemaMismatchError) as caught:
            other.migrate()
        assert word in str(caught.value)
        with pytest.raises(SchemaMismatchError):
            stores.connect([table]).list_current(table)
    assert set(stores.connect().entities) == {"account"}


@case_keeping_all()
def sql_keywords_are_legal_names(stores: Stores) -> None:
    fields = ["table", "order", "group", "index", "rowid", "oid", "lower", "upper"]
    table = _table("select", *fields)
    store = stores.open(table)
    rows = [table(id=1, **dict.fromkeys(fields, value)) for value in (7, 8)]
    store.apply_blocks([(block(1), rows[:1]), (block(2), rows[1:])])
    assert [version.row for version in store.history(table, 1)] == rows
    store.revert_to(1)
    assert list(store.scan(table)) == rows[:1]


@case_keeping_all()
def names_that_an_engine_could_confuse_are_kept_apart(stores: Stores) -> None:
    long = ["x" * 62 + "a", "x" * 62 + "b"]
    like_internals = ["t", "t_live", "t_pkey", "t_lower", "t_id", "blocks", "cursors", "meta"]
    tables = [_table(name, *long) for name in [*long, *like_internals]]
    store = stores.open(*tables)
    rows = [table(id=1, **{long[0]: n, long[1]: -n}) for n, table in enumerate(tables)]
    store.apply_block(block(1), rows)
    assert [store.get_current(table, 1) for table in tables] == rows


@case_keeping_all()
def names_that_some_engine_cannot_hold_are_refused_everywhere(stores: Stores) -> None:
    for name in "", "_private", "x" * 64, "é", 'a"b', "a b", "a.b", "$a":
        with pytest.raises(DeclarationError):
            _table(name)
        with pytest.raises(DeclarationError):
            _table("fine", name)
    with pytest.raises(DeclarationError):
        _table("fine", "xmin")
    with pytest.raises(DeclarationError):
        stores.open(_table("fine", "value", "Value"))
    with pytest.raises(DeclarationError):
        stores.open(_table("pool"), _table("Pool"))
    with pytest.raises(DeclarationError):
        stores.open(Account, NotedAccount)
    stores.open(_table("pool"))
    with pytest.raises((DeclarationError, SchemaMismatchError)):
        stores.open(_table("POOL"))


@case_keeping_all()
def a_declaration_needs_a_sortable_id_and_known_types(stores: Stores) -> None:
    malformed: list[tuple[list[str], dict[str, Any]]] = [
        ([], {"a": int}),
        (["missing"], {"a": int}),
        (["a"], {"a": float}),
        (["a"], {"a": int | None}),
        (["a"], {"a": int, "b": complex}),
        (["a"], dict.fromkeys(["a", *(f"f{n}" for n in range(200))], int)),
    ]
    for key, fields in malformed:
        with pytest.raises(DeclarationError):
            stores.open(declare("malformed", id=key, fields=fields))


@case_keeping_all()
def namespaces_are_separate_stores_and_drop_removes_only_one(stores: Stores) -> None:
    neighbour = stores.neighbour()
    kept, dropped = stores.open(Account), neighbour.open(Account)
    count_up(kept, [1])
    dropped.apply_block(block(7), [put("k", 7)], cursor=Cursor("sync", "7"))
    assert (kept.tip(), current(kept), kept.read_cursor("sync")) == (1, 1, None)
    dropped.drop()
    assert current(kept) == 1
    with pytest.raises(NotMigratedError):
        neighbour.connect([Account]).tip()
    fresh = neighbour.open(Account)
    assert (fresh.tip(), current(fresh), fresh.read_cursor("sync")) == (None, None, None)


@case_keeping_all()
def a_read_only_handle_follows_the_writer_and_refuses_every_write(stores: Stores) -> None:
    writer = stores.open(Account, Label, Price)
    reader = stores.connect([Account, Label, Price], read_only=True, retention=1, finality_depth=1)
    count_up(writer, [1, 2, 3])
    assert reader.capabilities.read_only
    assert current(reader) == 3
    writes: list[Any] = [
        lambda: reader.apply_block(block(4)),
        lambda: reader.write_block(block(3), []),
        lambda: reader.revert_to(1),
        lambda: reader.write_cursor(Cursor("sync", "1")),
        lambda: reader.upsert_rows([Label(name="a", text="a")]),
        lambda: reader.upsert_time_rows(Price, {"eth": 1.0}, time_of(1)),
        reader.prune,
        reader.drop,
    ]
    for write in writes:
        with refused(writer, ReadOnlyError):
            write()


@case_keeping_all(Account)
def a_closed_handle_says_so(store: Store, stores: Stores) -> None:
    count_up(store, [1])
    stores.close(store)
    with pytest.raises(ClosedError):
        current(store)
    with pytest.raises(ClosedError):
        store.apply_block(block(2))

"""What the query tier does on every SQL backend. A backend's tests subclass `QueryTierCases`."""

import asyncio
import multiprocessing
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

from state_store import (
    Address,
    BackendError,
    Block,
    BlockNotCoveredError,
    BlockNotRetainedError,
    ClosedError,
    Delete,
    Entity,
    Event,
    Indexed,
    Int256,
    InvalidValueError,
    Json,
    Key,
    NoSuchBlockError,
    NotMigratedError,
    SchemaMismatchError,
    StateStoreError,
    UInt256,
    connect,
    connect_async,
)
from state_store.sql.dialect import stored_name


class Status(Enum):
    PENDING = "pending"
    CLAIMED = "claimed"


class Balance(Entity):
    holder: Key[Address]
    amount: Indexed[UInt256]
    label: str | None = None


class Claim(Entity):
    holder: Key[Address]
    order: Key[int]
    status: Status
    change: Int256 | None = None
    price: Decimal | None = None
    due: datetime | None = None
    weight: float = 0.1
    open: bool = True
    notes: Json = None


class Payment(Event):
    index: Key[int]
    value: UInt256


TABLES = [Balance, Claim, Payment]
AMOUNTS = [9, 10, 255, 256, 2**53 + 1, 2**64, 10**30, 10**30 + 1, 2**255, 2**256 - 2, 2**256 - 1]
DUE = datetime(2024, 1, 5, 1, 2, 3, 4, tzinfo=UTC)
PRICE = Decimal("0.1000000000000000000000000000000000000001")


def holder(n):
    return f"0x{n + 0xAB0:040x}"


FIRST_CLAIM = Claim(
    holder=holder(0),
    order=1,
    status=Status.PENDING,
    change=-(2**255),
    price=PRICE,
    due=DUE,
    notes={"a": [1]},
)


class QueryTierCases:
    """Needs a `backend` fixture, as the conformance suite does."""

    @pytest.fixture
    def store(self, backend):
        with connect(backend.url, TABLES, **backend.options) as store:
            store.migrate()
            rows = [Balance(holder=holder(n), amount=amount) for n, amount in enumerate(AMOUNTS)]
            second = Claim(
                holder=holder(1),
                order=2,
                status=Status.CLAIMED,
                change=2**53 + 1,
                price=Decimal(-2),
            )
            store.apply_block(
                Block(1000, "0x01"), [*rows, FIRST_CLAIM, second, Payment(index=0, value=7)]
            )
            store.apply_block(
                Block(2000, "0x02"),
                [
                    Delete(Balance, holder(10)),
                    Balance(holder=holder(0), amount=2**200, label="it's\0odd"),
                    Claim(holder=holder(0), order=1, status=Status.CLAIMED),
                    Payment(index=0, value=2**70),
                ],
            )
            store.apply_block(Block(3000, "0x03"))
            yield store

    def test_statements_on_an_indexed_field_stay_right_while_commits_arrive(self, store):
        def statements(rows):
            amount, top = rows.c.amount, sa.select(rows.c.amount).order_by(rows.c.amount.desc())
            other = rows.alias()
            return [
                top.limit(3),
                top.where(amount < 10**30).limit(2).offset(3),
                top.where(amount > 255),
                top.distinct().limit(4),
                top.group_by(amount).having(sa.func.count() > 0).limit(4),
                top.join(other, other.c.holder == rows.c.holder).limit(3),
                sa.select(sa.func.count().over()).select_from(rows).order_by(amount).limit(1),
            ]

        def expected(height):
            found = sorted((row.amount for row in store.scan(Balance, height)), reverse=True)
            small, distinct = [n for n in found if n < 10**30], sorted(set(found))[::-1][:4]
            large = [n for n in found if n > 255]
            return [found[:3], small[3:5], large, distinct, distinct, found[:3], [len(found)]]

        asked = {}
        for height in 3001, 3008, 5000, 2**40:
            rows = [Balance(holder=holder(n), amount=2**256 - height) for n in range(5, 12)]
            store.apply_block(Block(height), rows[height % 3 :])
            asked |= {at: statements(store.table(Balance, at)) for at in (1024, height)}
        with store.engine.connect() as connection:
            for at, some in asked.items():
                assert [connection.scalars(it).all() for it in some] == expected(at), at

    def test_the_top_holders_at_a_block_are_exact(self, store):
        amount = store.columns(Balance).amount
        top = store.query_as_of(Balance, "0x01", order_by=amount.desc(), limit=10)
        assert [row.amount for row in top] == AMOUNTS[:0:-1]
        now = store.query_current(Balance, amount > 10**30, order_by=amount, limit=2, offset=1)
        assert [row.amount for row in now] == [2**200, 2**255]

    def test_a_filter_sees_the_version_of_its_block(self, store):
        pending = store.columns(Claim).status == Status.PENDING
        assert store.query_as_of(Claim, 1500, pending) == [FIRST_CLAIM]
        assert store.query_as_of(Claim, 3000, pending) == []

    def test_filters_take_the_values_that_rows_hold(self, store):
        c = store.columns(Claim)
        for where in (
            c.holder == holder(0).upper(),
            c.holder.in_([holder(0), holder(7)]),
            c.change < 0,
            c.change.between(-(2**300), -1),
            c.price > Decimal("0.1"),
            c.due == DUE,
            sa.and_(c.weight == 0.1, c.open, c.order < 1.5),
            ~c.due.is_(None),
            c.order < np.int64(2),
            sa.func.coalesce(c.change, 0) < 0,
            sa.case((c.order == 1, c.change), else_=0) < 0,
            sa.tuple_(c.change, c.holder) < (0, holder(0)),
        ):
            assert store.query_as_of(Claim, 1000, where) == [FIRST_CLAIM], where
        label = store.columns(Balance).label
        assert store.query_current(Balance, label == "it's\0odd")[0].label == "it's\0odd"
        assert len(store.query_current(Balance, label.startswith("it"))) == 1

    def test_text_takes_bound_arguments_and_stays_within_its_block(self, store):
        where = "status = :status OR \"order\" = 1 OR status = 'price'"
        found = store.query_as_of(Claim, 2000, where, args={"status": "x' OR '1'='1"})
        assert [(row.order, row.status) for row in found] == [(1, Status.CLAIMED)]

    @pytest.mark.parametrize("text", ["amount > 5", '"AMOUNT" + 0 > 5', "holder = '0xab'"])
    def test_text_that_names_an_encoded_column_is_refused(self, store, backend, text):
        with pytest.raises(InvalidValueError, match=r"store\.columns"):
            store.query_current(Balance, text)
        name = stored_name(backend.options.get("namespace"), "balance")
        with pytest.raises(InvalidValueError, match=r"store\.columns"):
            pd.read_sql(f'SELECT count(*) FROM "{name}" WHERE {text}', store.engine)

    def test_operations_that_would_be_wrong_are_refused(self, store):
        t = store.table(Claim)
        for wrong in (
            t.c.change + 1,
            -t.c.change,
            sa.func.avg(t.c.change),
            sa.func.sum(t.c.holder),
            sa.func.coalesce(t.c.change, t.c.order),
            sa.func.sum(t.c.open),
            sa.case((t.c.open, 0), else_=t.c.change) < 0,
            sa.cast(t.c.order, t.c.change.type),
            sa.cast(t.c.price, sa.Float),
            sa.case((t.c.open, t.c.change), else_=t.c.order),
            t.c.holder.like("0xab%"),
            t.c.change > t.c.order,
            t.c.change > 1.5,
            t.c.notes == {"a": [1]},
            sa.literal_column("change + 1"),
            sa.select(sa.func.max(t.c.change)).scalar_subquery() * 2,
        ):
            with store.engine.connect() as connection, pytest.raises(InvalidValueError):
                connection.execute(sa.select(wrong).select_from(t))

    @pytest.mark.parametrize("name", ["change", "holder", "price", "due", "status", "notes"])
    def test_a_column_that_is_neither_true_nor_false_is_refused_as_a_condition(self, store, name):
        t, other = store.table(Claim), store.table(Balance)
        column, orders = t.c[name], sa.select(t.c.order)
        for wrong in (
            orders.where(column),
            orders.where(~column),
            orders.where(sa.and_(t.c.open, column)),
            orders.where(sa.or_(t.c.open, column.label("named"))),
            orders.where(column.is_(True)),
            orders.where(sa.exists().select_from(other).where(column)),
            orders.group_by(t.c.order).having(sa.func.max(column)),
            orders.join(other, column),
            orders.join(other, column).with_only_columns(t.c.open),
            orders.select_from(t.outerjoin(other, column)),
            sa.select(sa.case((column, 1), else_=0)),
            sa.select(sa.func.count().filter(column)),
            sa.select(sa.not_(column)),
        ):
            with store.engine.connect() as connection, pytest.raises(InvalidValueError):
                connection.execute(wrong)
        with pytest.raises(InvalidValueError, match=f"claim.{name} is not a boolean"):
            store.query_current(Claim, store.columns(Claim)[name])

    def test_a_number_is_not_asked_whether_it_is_true(self, store):
        c = store.columns(Claim)
        with pytest.raises(InvalidValueError, match="order is not a boolean"):
            store.query_current(Claim, c.order.is_(True))
        assert len(store.query_current(Claim, c.open.is_(True))) == 2
        assert len(store.query_current(Claim, ~c.status.op("=")(Status.PENDING))) == 2

    def test_an_unfinished_result_keeps_its_rows_and_holds_back_no_other_query(self, store):
        store.apply_block(Block(3001), [Payment(index=n, value=n) for n in range(500)])
        with store.engine.connect() as connection:
            result = connection.execute(sa.select(store.table(Payment)))
            first = result.fetchmany(2)
            store.apply_block(Block(3002), [Payment(index=0, value=1)])
            assert len(connection.execute(sa.select(store.table(Payment))).all()) == 503
        assert len(store.query_current(Payment)) == 503
        assert len(first + result.fetchall()) == 502

    @pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
    def test_a_result_outlives_a_fork_and_a_close_but_the_engine_does_not(self, store):
        select = sa.select(store.table(Balance))
        with store.engine.connect() as connection:
            result = connection.execute(select)
            first = result.fetchmany(2)
            child = multiprocessing.get_context("fork").Process(target=int)
            child.start()
            child.join()
            assert len(connection.execute(select).all()) == 10
            store.close()
            assert len(first + result.fetchall()) == 10
            with pytest.raises(ClosedError):
                connection.execute(select)

    def test_a_query_that_is_tried_again_after_a_reorg_reads_the_new_branch(self, store):
        def reorg(*_):
            store.revert_to(2000)
            store.apply_block(Block(3000, "0x33"), [Balance(holder=holder(1), amount=1)])

        amount = store.columns(Balance).amount
        sa.event.listen(store.engine, "after_cursor_execute", reorg, once=True)
        with pytest.raises(NoSuchBlockError) as refusal:  # which keeps that statement's result
            store.query_as_of(Balance, 3000, order_by=amount)
        assert store.query_as_of(Balance, "0x33", order_by=amount)[0].amount == 1
        assert refusal.value.reason == "reverted"

    def test_queries_refuse_a_store_that_was_dropped_or_made_again(self, store, backend):
        table = store.table(Balance)
        reads = (lambda: store.query_current(Balance), lambda: pd.read_sql(table, store.engine))
        with connect(backend.url, TABLES, **backend.options) as other:
            other.drop()
            for read in reads:
                with pytest.raises(NotMigratedError):
                    read()
            other.migrate()
            for read in reads:
                with pytest.raises(SchemaMismatchError, match="made again"):
                    read()

    def test_two_namespaces_join_and_each_keeps_to_its_own_branch(self, store, backend):
        options = {**backend.options, "namespace": uuid4().hex[:12]}
        with connect(backend.url, [Balance], **options) as other:
            other.migrate()
            other.apply_block(Block(5000), [Balance(holder=holder(0), amount=1)])
            ours, theirs = store.table(Balance, 1000), other.table(Balance, 5000)
            joined = sa.select(ours.c.amount, theirs.c.amount).join_from(
                ours, theirs, ours.c.holder == theirs.c.holder
            )
            with store.engine.connect() as connection:
                assert connection.execute(joined).all() == [(9, 1)]
                with pytest.raises(InvalidValueError, match="encoded"):
                    connection.execute(sa.select(theirs.c.label).where(sa.text("amount > 0")))
                other.revert_to(4999)
                with pytest.raises(NoSuchBlockError):
                    connection.execute(joined)
            other.drop()

    def test_a_table_of_another_database_is_refused(self, store, backend, tmp_path):
        namespace = backend.options.get("namespace")
        with connect(tmp_path / "other.db", [Balance], namespace=namespace) as other:
            other.migrate()
            for table, engine in (
                (other.table(Balance), store.engine),
                (store.table(Balance, 1000), other.engine),
            ):
                with pytest.raises(InvalidValueError, match="another database"):
                    pd.read_sql(table, engine)

    def test_text_cannot_reach_an_encoded_column_by_another_name(self, store, backend):
        t, name = store.table(Balance), stored_name(backend.options.get("namespace"), "balance")
        for wrong in (
            sa.select(t.c.amount.label("z")).where(sa.text("z > 100")),
            sa.union_all(sa.select(sa.null()), sa.select(t.c.amount)),
            f'SELECT * FROM "{name}"',
        ):
            with pytest.raises(InvalidValueError):
                pd.read_sql(wrong, store.engine)

    def test_a_subquery_sees_the_same_block_as_its_query(self, store):
        amount = store.columns(Balance).amount
        richest = amount == sa.select(sa.func.max(amount)).scalar_subquery()
        assert store.query_current(Balance, richest)[0].amount == 2**256 - 2
        assert store.query_as_of(Balance, 1000, richest)[0].amount == 2**256 - 1

    def test_an_open_connection_sees_the_block_that_it_is_asked_for(self, store):
        with store.engine.connect() as connection:
            assert len(connection.execute(store.table(Balance)).all()) == 10
            store.apply_block(Block(3001), [Delete(Balance, holder(1))])
            assert len(connection.execute(store.table(Balance, 3001)).all()) == 9

    def test_integer_arithmetic_is_exact_or_raises(self, store):
        t = store.table(Claim, 1000)
        odd = sa.case((t.c.order == 1, t.c.order + 2**53))
        assert list(pd.read_sql(sa.select(odd), store.engine).iloc[:, 0].dropna()) == [2**53 + 1]
        for overflowing in t.c.order * 2**62 * 4, 2**62 * t.c.order * 4:
            with pytest.raises(BackendError):
                pd.read_sql(sa.select(overflowing), store.engine)

    def test_a_sum_is_exact_or_refused(self, store):
        balances, claims = store.table(Balance, 1000), store.table(Claim, 1000)
        total = sa.select(sa.func.sum(balances.c.amount))
        with store.engine.connect() as connection:
            if store.capabilities.backend == "libsql":
                with pytest.raises(InvalidValueError, match=r"\.sum"):
                    connection.scalar(total)
                return
            assert connection.scalar(total) == sum(AMOUNTS)
            assert connection.scalar(sa.select(sa.func.sum(claims.c.price))) == Decimal(
                "-1.8999999999999999999999999999999999999999"
            )
            change = sa.func.sum(claims.c.change).label("total")
            by_status = (
                sa.select(claims.c.status, change).group_by(claims.c.status).order_by(change)
            )
            assert connection.execute(
                by_status.having(sa.func.sum(claims.c.change) != 0)
            ).all() == [
                (Status.PENDING, -(2**255)),
                (Status.CLAIMED, 2**53 + 1),
            ]

    def test_pandas_reads_a_join_at_one_block_exactly(self, store):
        balances, claims = store.table(Balance, 1000), store.table(Claim, 1000)
        joined = (
            sa.select(balances.c.holder, balances.c.amount, claims.c.change, claims.c.price)
            .outerjoin_from(balances, claims, balances.c.holder == claims.c.holder)
            .order_by(balances.c.amount)
        )
        frame = pd.read_sql(joined, store.engine)
        assert list(frame["amount"]) == AMOUNTS
        assert list(frame["holder"]) == [holder(n) for n in range(len(AMOUNTS))]
        assert Decimal(frame["price"][0]) == PRICE
        beside_nulls = pd.read_sql(joined.offset(1), store.engine)
        assert list(beside_nulls["change"].dropna()) == [2**53 + 1]

    def test_events_come_up_to_the_block_with_their_heights(self, store):
        with store.engine.connect() as connection:
            assert connection.execute(sa.select(store.table(Payment, 1999))).all() == [(0, 7, 1000)]
        assert [row.value for row in store.query_current(Payment)] == [7, 2**70]

    def test_a_table_never_switches_branch(self, store):
        statement = store.table(Balance, 2000)
        assert len(pd.read_sql(statement, store.engine)) == 10
        store.revert_to(1000)
        store.apply_block(Block(2000, "0x22"))
        with pytest.raises(NoSuchBlockError):
            pd.read_sql(statement, store.engine)

    def test_queries_refuse_the_heights_that_reads_refuse(self, store, backend):
        statement = sa.select(store.table(Balance, 1000))
        with connect(backend.url, retention=1000, finality_depth=1, **backend.options) as pruner:
            pruner.prune()
        with pytest.raises(BlockNotRetainedError):
            pd.read_sql(statement, store.engine)
        with pytest.raises(BlockNotRetainedError):
            store.query_as_of(Balance, 1999)
        with pytest.raises(BlockNotCoveredError):
            store.table(Balance, 3001)
        with pytest.raises(InvalidValueError):
            store.query_as_of(Balance, None)

    def test_bad_queries_raise_typed_errors_and_change_nothing(self, store, backend):
        with pytest.raises(BackendError):
            store.query_current(Balance, "no_such_column = 1")
        with pytest.raises(StateStoreError):
            store.query_current(Balance, "label = :missing")
        with pytest.raises(InvalidValueError, match="join"):
            store.query_current(Balance, store.columns(Claim).open)
        name = stored_name(backend.options.get("namespace"), "balance")
        with pytest.raises(StateStoreError), store.engine.begin() as connection:
            connection.execute(sa.text(f'DELETE FROM "{name}"'))
        assert store.at().count(Balance) == 10

    def test_an_async_store_has_the_same_queries(self, store, backend):
        async def top():
            async with connect_async(backend.url, TABLES, **backend.options) as twin:
                order = twin.columns(Balance).amount.desc()
                return await twin.query_as_of(Balance, 1000, order_by=order, limit=1)

        assert asyncio.run(top())[0].amount == 2**256 - 1

"""Commits, reverts and prunes by another handle between the requests of one `find`."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from state_store import Block, BlockNotCoveredError, BlockNotRetainedError, NoSuchBlockError
from state_store_conformance.probe import StorageProbe
from state_store_conformance.search_model import answer
from state_store_conformance.searches import Search, fields_of
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Holding, Transfer, block, time_of, transfer
from state_store_conformance.variants import heavy_case


class _Race:
    """A store in which a rival writes between two requests of one search.

    A block rewrites every row or none, so a page that mixes two states equals neither.
    """

    def __init__(self, stores: Stores, **options: Any) -> None:
        self.probe = StorageProbe()
        self.rival = stores.open(Holding, Transfer, **options)
        self.store = stores.open(Holding, Transfer, wrap=self.probe.attach, **options)
        self.chain: list[tuple[Block, list[Any]]] = []
        self._branches = count()
        self.extend(4)

    def extend(self, blocks: int = 1) -> None:
        tip = len(self.chain)
        for height in range(tip + 1, tip + 1 + blocks):
            branch = next(self._branches)
            amounts = [100 * (n * (branch + 1) % 13) + branch % 100 for n in range(12)]
            rows: list[Any] = [
                Holding(name=f"{n:02}", token="t", amount=it) for n, it in enumerate(amounts)
            ]
            rows += [transfer(n, amount=amounts[n]) for n in range(3)]
            self.chain.append((block(height, branch), rows))
        self.rival.apply_blocks(self.chain[tip:])

    def revert(self) -> None:
        del self.chain[-2:]
        self.rival.revert_to(len(self.chain))

    def answer(self, table: Any, search: Search, at: int | None) -> list[Any]:
        chain = [(it, rows) for it, rows in self.chain[:at] if rows]
        rows = [
            fields_of(row, it) | {"found": (it, row) if table is Transfer else row}
            for it, some in (chain if table is Transfer else chain[-1:])
            for row in some
            if isinstance(row, table)
        ]
        ties = ["_block", "position"] if table is Transfer else ["name"]
        return [it["found"] for it in answer(rows, *search[:2], ties)[: search.limit]]

    def run(self, *steps: Callable[[], object], errors: tuple[type[Exception], ...] = ()) -> None:
        """Take the steps before each request in turn. Only a read at a block may raise `errors`."""
        searches: list[tuple[Any, Search]] = [
            (Holding, Search({}, ["-amount"], 2)),
            (Holding, Search({"token": "t"}, ["-amount"], 5)),
            (Transfer, Search({"sender": "a", "_time__gt": time_of(1)}, ["-_block"], 5)),
        ]
        for table, search in searches:
            for depth in None, 1, 2:
                for request in count(1):
                    if not self._interrupted(table, search, depth, request, steps, errors):
                        assert request > 1
                        break

    def _interrupted(
        self,
        table: Any,
        search: Search,
        depth: int | None,
        request: int,
        steps: tuple[Callable[[], object], ...],
        errors: tuple[type[Exception], ...],
    ) -> bool:
        self.extend(2)
        # After an empty block, the rows of the one before are in the past but still live.
        self.chain.append((block(len(self.chain) + 1, next(self._branches)), []))
        self.rival.apply_block(*self.chain[-1])
        at = None if depth is None else len(self.chain) - depth
        answers, requests = [self.answer(table, search, at)], count(1)

        def interrupt() -> None:
            if next(requests) == request:
                for step in steps:
                    step()
                if at is None or at <= len(self.chain):
                    answers.append(self.answer(table, search, at))

        self.probe.before_read = interrupt
        try:
            page = self.store.find(
                table, search.where, order_by=search.order_by, limit=search.limit, at=at
            )
        except errors:
            assert at is not None
        else:
            assert page.rows in answers, f"{search} at {at}, before request {request}"
        return next(requests) > request


@heavy_case()
def a_search_gives_one_blocks_rows_though_blocks_come_between_its_requests(stores: Stores) -> None:
    race = _Race(stores)
    race.run(race.extend)


@heavy_case()
def a_search_gives_one_branchs_rows_or_raises_if_a_revert_interrupts_it(stores: Stores) -> None:
    race = _Race(stores)
    race.run(race.revert, errors=(NoSuchBlockError, BlockNotCoveredError))
    race.run(race.revert, partial(race.extend, 2), errors=(NoSuchBlockError,))


@heavy_case()
def a_search_gives_whole_rows_or_raises_if_a_prune_interrupts_it(stores: Stores) -> None:
    race = _Race(stores, retention=2, finality_depth=1)
    race.run(partial(race.extend, 3), race.rival.prune, errors=(BlockNotRetainedError,))

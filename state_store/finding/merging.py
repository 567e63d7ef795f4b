"""The first rows of several walks, each of which is in the wanted order."""

from __future__ import annotations

from itertools import chain

from state_store.finding.order import Order, Position
from state_store.finding.sources import Source, Walk
from state_store.finding.stretches import Stretch
from state_store.schema.codec import Codec
from state_store.storage import Rows
from state_store.storage.conditions import matching

#: Each request asks its walks for this many times the wanted rows between them.
_SURPLUS = 2
#: A walk that has not got far enough is asked for this many times as much.
_GROWTH = 4
_FEWEST = 2


def first_rows(
    source: Source,
    codec: Codec,
    stretches: list[Stretch],
    order: Order,
    after: Position | None,
    count: int,
    most: int,
    known: Rows,
) -> Rows:
    """The first `count` rows past `after`, among those of the stretches and the `known` ones.

    Once it has that many, the last bounds every further walk. No walk is asked for more than
    `count` or `most` rows at once.
    """
    best, positions = known, codec.table.positions

    def start(position: Position | None) -> list[list[tuple[Walk, int]]]:
        left = (
            [part for it in stretches for part in it.beyond(order, position)] if position else None
        )
        groups = source.walks(stretches if left is None else left)
        return [[(walk, 0) for walk in group] for group in groups if group]

    groups, revision, at_once = start(after), None, False
    while groups:
        bound = order.position(best[-1]) if len(best) == count else None
        if bound or at_once:
            groups = [list(chain.from_iterable(groups))]
        asked = groups.pop(0)
        share = min(count, max(_FEWEST, _SURPLUS * count // len(asked)))
        limits = [min(_GROWTH * given, max(count, most)) or share for _, given in asked]
        walks = [
            Walk(it.before(order, bound), at) if bound else Walk(it, at) for (it, at), _ in asked
        ]
        pages = source.read(walks, limits)
        # A commit moves versions between walks, so walks of two revisions may have missed one.
        if pages is None or revision not in (None, source.revision):
            groups, revision, at_once = start(after), None, True
            continue
        revision = source.revision
        found = [
            matching(it.stretch.where, positions, page)
            for it, page in zip(walks, pages, strict=True)
        ]
        rows = source.visible(list(chain.from_iterable(found)))
        if best or sum(map(bool, found)) > 1:
            rows = order.sorted(
                list(
                    dict(zip(map(order.position, rows := best + rows), rows, strict=True)).values()
                )
            )
        best = rows[:count]
        unfinished = [
            (walk, page)
            for (walk, _), page, limit in zip(asked, pages, limits, strict=True)
            if len(page) == limit and (len(best) < count or order.precedes(page[-1], best[-1]))
        ]
        if more := [
            (Walk(part, walk.anchor), len(page))
            for walk, page in unfinished
            for part in walk.stretch.beyond(order, order.position(page[-1]))
        ]:
            if not groups:  # every row up to the walk that is furthest behind is known now
                after = order.position(order.sorted([page[-1] for _, page in unfinished])[0])
            groups = [more + groups[0], *groups[1:]] if groups else [more]
    return best

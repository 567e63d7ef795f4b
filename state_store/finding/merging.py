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
    best, revision, at_once = known, None, False
    groups = _begin(source, stretches, order, after, 0)
    while groups:
        if at_once or len(best) == count:
            groups = [list(chain.from_iterable(groups))]
        asked = groups.pop(0)
        bound = order.position(best[-1]) if len(best) == count else None
        if bound and len(stretches) > 1:
            asked = [it for it in asked if not it[0].stretch.lies_beyond(order, bound)]
        if not asked:
            continue
        walks = [walk for walk, _ in asked]
        share = max(_FEWEST, _SURPLUS * count // len(walks))
        limits = [min(_GROWTH * given, max(count, most)) or min(share, count) for _, given in asked]
        bounded = (
            [Walk(it.before(order, bound), anchor) for it, anchor in walks] if bound else walks
        )
        pages = source.read(bounded, limits)
        # A commit moves versions between walks, so walks of two revisions may have missed one.
        # From then on each request has every walk, which gets further however busy the store is.
        if pages is None or revision not in (None, source.revision):
            groups, revision, at_once = _begin(source, stretches, order, after, share), None, True
            continue
        revision = source.revision
        found = [
            source.visible(matching(walk.stretch.where, codec.table.positions, page))
            for walk, page in zip(walks, pages, strict=True)
        ]
        best = order.merged([best, *found])[:count]
        unfinished = [
            (walk, page)
            for walk, page, limit in zip(walks, pages, limits, strict=True)
            if len(page) == limit and (len(best) < count or order.precedes(page[-1], best[-1]))
        ]
        if unfinished and not groups:
            # No row can be missing before the earliest place at which a walk was cut short.
            after = order.position(order.sorted([page[-1] for _, page in unfinished])[0])
        if unfinished and at_once:
            groups, revision = _begin(source, stretches, order, after, max(limits)), None
        elif more := [
            (Walk(part, walk.anchor), len(page))
            for walk, page in unfinished
            for part in walk.stretch.beyond(order, order.position(page[-1]))
        ]:
            groups.insert(0, more)  # they may give the bound that the later groups need
    return best


def _begin(
    source: Source, stretches: list[Stretch], order: Order, after: Position | None, given: int
) -> list[list[tuple[Walk, int]]]:
    """The groups of walks from a position on. Each is paired with the size of its last page."""
    if after:
        stretches = [part for it in stretches for part in it.beyond(order, after)]
    return [[(walk, given) for walk in group] for group in source.walks(stretches) if group]

"""Choosing among plans by a few rows of each, where only the data can tell which is quickest."""

from __future__ import annotations

from itertools import chain, islice

from msgspec.structs import replace

from state_store.bookkeeping.reader import Reader
from state_store.finding.plans import Plan
from state_store.schema.codec import Codec
from state_store.storage import Scan
from state_store.storage.conditions import ALWAYS, matching

#: How many rows of each plan are read.
_SAMPLE = 64
#: A guess at the rows of a plan that must read them all, and has more than its sample.
_MANY = 5000


def cheapest(reader: Reader, codec: Codec, rivals: list[Plan], most: int) -> Plan:
    """The plan that seems to read the fewest rows. Of equals, the first."""
    if len(rivals) == 1:
        return rivals[0]
    size = min(_SAMPLE, most)
    scans = [_scans(codec, plan, size) for plan in rivals]
    pages = iter(reader.read(*chain.from_iterable(scans))[1])
    costs: list[float] = []
    for plan, own in zip(rivals, scans, strict=True):
        sample = [next(pages) for _ in own]
        rows = list(chain.from_iterable(sample))
        if len(own) < size and all(len(page) < own[0].limit for page in sample):
            costs.append(len(rows))  # the sample is all that it has
        elif all(route.ordered for route in plan):
            # It stops once it has a page, so its cost is a page's rows over the share that match.
            hits = sum(len(matching(it.condition, codec.table.positions, rows)) for it in plan)
            costs.append(_SAMPLE * (len(rows) + 1) / (hits + 0.5))
        else:
            costs.append(_MANY)
    return rivals[costs.index(min(costs))]


def _scans(codec: Codec, plan: Plan, size: int) -> list[Scan]:
    """Scans for about `size` of a plan's first rows, unfiltered."""
    stretches = list(islice(chain.from_iterable(it.stretches(codec) for it in plan), size))
    share = size // max(len(stretches), 1) + 1
    return [replace(it, where=ALWAYS).scan(codec.table, share) for it in stretches]

"""The operations that are compared, and what each is expected to reach."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Operation:
    """`target` is the peer's figure on better-sqlite3 divided by ours, at least."""

    title: str
    unit: str
    target: float | None = None
    bare_limit: float | None = None
    tunes: str | None = None
    """The operation that this one repeats, with the peer's caller working around its verb."""


OPERATIONS = {
    "backfill": Operation("backfill with apply_blocks", "µs/mutation", 3, 1.6),
    "process": Operation("replay with process", "µs/mutation", 10),
    "block": Operation("one durable block of 7", "µs/block", 1.3),
    "get_current": Operation("get_current", "µs/read", 1, 1.6),
    "get_many": Operation("get_many", "µs/key", 3),
    "as_of_uniform": Operation("get_as_of, uniform keys", "µs/read", 1.1, 1.6),
    "as_of_zipf": Operation("get_as_of, Zipf keys", "µs/read", 12, 1.6),
    "page_current": Operation("page of 100, current", "µs/page", 2),
    "page_as_of": Operation("page of 100, as-of", "µs/page", 2),
    "revert": Operation("revert 64 blocks", "µs/revert", 3),
    "prune": Operation("prune", "µs/version", 3),
    "size": Operation("file size", "bytes/version", 2),
    "process_tuned": Operation("replay, peer's caller caches", "µs/mutation", tunes="process"),
    "as_of_zipf_tuned": Operation("as-of Zipf, peer's SQL tuned", "µs/read", tunes="as_of_zipf"),
}
TIMINGS = [name for name, op in OPERATIONS.items() if name != "size" and not op.tunes]
MEAN_TARGET = 4
MEAN_TARGET_LIBSQL = 10
ASYNC_READ_LIMIT = 2
STALL_LIMIT_MS = 50

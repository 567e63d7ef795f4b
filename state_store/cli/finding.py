"""`find`: rows by any field, in any order."""

from typing import Annotated, Any

import typer

from state_store.blocks import Block
from state_store.cli import output
from state_store.cli.arguments import (
    At,
    Json,
    Limit,
    Namespace,
    TableName,
    Url,
    offering_covered,
    optional_reference,
    reading,
    table_named,
)
from state_store.cli.filters import to_filter
from state_store.fields.text import exact_json
from state_store.finding.filters import LOOKUPS
from state_store.schema.codec import codec_of, to_dict
from state_store.schema.declarations import Row


def find(
    url: Url,
    table: TableName,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A condition, such as label=ann, amount__gt=0, id__in=1,2 or label:=null. "
            f"All must hold. The lookups are {', '.join(LOOKUPS)}.",
        ),
    ] = None,
    filters: Annotated[
        list[str] | None,
        typer.Option("--filter", metavar="JSON", help='A whole filter, with "or", "and", "not".'),
    ] = None,
    order_by: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Sort by this field; -NAME sorts downwards."),
    ] = None,
    limit: Limit = 100,
    after: Annotated[
        str | None, typer.Option(metavar="TOKEN", help="Go on from the page that gave this.")
    ] = None,
    at: At = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Only say which index would be used.")
    ] = False,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Print a page of the rows that match a filter, in any order."""
    wanted, block = to_filter(where or (), filters or ()), optional_reference(at)
    order = [name for names in order_by or () for name in names.split(",")]
    with reading(url, namespace) as store:
        cls = table_named(store, table)
        with offering_covered(store, cls, has_from=False):
            if explain:
                line = store.explain(cls, wanted, order_by=order, at=block)
                output.write_outcome(json, {"explanation": line}, line)
                return
            page = store.find(cls, wanted, order_by=order, limit=limit, after=after, at=block)
    header = list(codec_of(cls).fields)
    if cls.__kind__ == "event":
        header, rows = ["_block", "_time", *header], [_event(*it) for it in page.rows]
    else:
        rows = list(map(to_dict, page.rows))
    output.write_page(json, header, rows, page.next)


def _event(block: Block, row: Row) -> dict[str, Any]:
    time = block.time and block.time.isoformat()
    return {"_block": exact_json(block.number), "_time": time, "_hash": block.hash, **to_dict(row)}

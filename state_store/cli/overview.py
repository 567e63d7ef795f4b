"""`info`: a store at a glance."""

from typing import Any

from state_store.cli import output
from state_store.cli.arguments import Json, Namespace, Url, reading
from state_store.cli.output import counted
from state_store.fields.text import exact_json
from state_store.results import Coverage, TableSummary
from state_store.schema.codec import codec_of
from state_store.schema.stored import Declaration

_CELLS = 60
_NAMED_GAPS = 5
_COLOURS = {"█": "green", "▒": "yellow", "·": "red"}


def info(url: Url, namespace: Namespace = None, json: Json = False) -> None:
    """Print the tip and its time, the floor, the tables, indexes, coverage and cursors."""
    with reading(url, namespace) as store:
        summary, backend, entities = store.summary(), store.capabilities.backend, store.entities
        block = None if summary.tip is None else store.get_block(summary.tip)
    tip, tables = summary.tip, summary.tables
    floors = [table.floor for table in tables if table.floor is not None]
    top = {
        "backend": backend,
        "format": summary.format,
        "tip": tip,
        "time": block.time.isoformat() if block and block.time else None,
        "floor": max(floors, default=None),
    }
    cursors = [
        {"key": it.key, "value": it.value, "height": it.height, "stale": it.stale}
        for it in summary.cursors
    ]
    if json:
        described = [_describe(table, entities.get(table.name)) for table in tables]
        details = {"bytes": summary.bytes, "tables": described, "cursors": cursors}
        output.write_json(exact_json(top | details))
        return
    from rich.filesize import decimal

    output.write_fields(top | ({} if summary.bytes is None else {"size": decimal(summary.bytes)}))
    if tables:
        output.write("")
        output.write_table(
            ["table", "kind", "key", "writes", "floor", "consensus"],
            (_line(table, entities.get(table.name)) for table in tables),
        )
    declared = [entities[it.name].__declaration__ for it in tables if it.name in entities]
    indexes = [(it.name, ", ".join(index)) for it in declared for index in it.all_indexes]
    refs = [(it.name, *ref) for it in declared for ref in _refs(it).items()]
    for header, rows in (["table", "index"], indexes), (["table", "field", "refers to"], refs):
        if rows:
            output.write("")
            output.write_table(header, rows)
    if tip is not None:
        for table in tables:
            if table.coverage and table.coverage.start <= tip:
                _draw(table.name, table.coverage, tip)
    if cursors:
        output.write("")
        output.write_table(["cursor", "value", "height", "stale"], (it.values() for it in cursors))


def _line(table: TableSummary, cls: type[Any] | None) -> list[object]:
    key = ", ".join(codec_of(cls).table.id) if cls else None
    writes = None if table.writes is None else f"{table.writes:,}"
    consensus = table.coverage and table.coverage.consensus_height
    values = [table.name, table.kind, key, writes, table.floor, consensus]
    return ["-" if value is None else value for value in values]


def _refs(declaration: Declaration) -> dict[str, str]:
    return {it.name: it.ref for it in declaration.id + declaration.fields if it.ref}


def _describe(table: TableSummary, cls: type[Any] | None) -> dict[str, object]:
    codec, coverage = cls and codec_of(cls), table.coverage
    return {
        "name": table.name,
        "kind": table.kind,
        "id": codec and codec.table.id,
        "fields": codec and {name: field.describe() for name, field in codec.fields.items()},
        "indexes": codec and codec.declaration.all_indexes,
        "refs": codec and _refs(codec.declaration),
        "writes": table.writes,
        "floor": table.floor,
        "coverage": coverage
        and {
            "start": coverage.start,
            "ranges": list(map(list, coverage.ranges)),
            "gaps": list(map(list, coverage.gaps)),
            "consensus_height": coverage.consensus_height,
        },
    }


def bar(coverage: Coverage, tip: int, cells: int) -> str:
    """Draw coverage as a bar. A cell is solid only if it has no gap, however small."""
    heights, marks = tip - coverage.start + 1, []
    for n in range(cells):
        low = coverage.start + n * heights // cells
        high = max(low, coverage.start + (n + 1) * heights // cells - 1)
        missing = sum(max(0, min(high, b) - max(low, a) + 1) for a, b in coverage.gaps)
        marks.append("█" if not missing else "·" if missing > high - low else "▒")
    return "".join(marks)


def _draw(name: str, coverage: Coverage, tip: int) -> None:
    from rich.console import Console
    from rich.text import Text

    console, gaps = Console(), coverage.gaps
    marks = bar(coverage, tip, min(_CELLS, max(console.width - 2, 1)))
    with console.capture() as drawn:
        console.print(Text.assemble("  ", *((mark, _COLOURS[mark]) for mark in marks)), end="")
    found = counted(len(gaps), "gap") if gaps else "no gaps"
    output.write(f"\n{name}: {coverage.start} to {tip}, {found}\n{drawn.get()}")
    for first, last in gaps[:_NAMED_GAPS]:
        output.write(f"  missing {first} to {last} ({counted(last - first + 1, 'height')})")
    if len(gaps) > _NAMED_GAPS:
        output.write(f"  and {len(gaps) - _NAMED_GAPS:,} more, which --json lists")

"""`state-store find`, and the newer types of field through the other commands."""

import json
import re
import shlex
from datetime import timedelta
from pathlib import Path

import pytest

from state_store import connect, to_dict
from tests.support.pools_store import (
    FINE,
    HOSTILE,
    HUGE,
    NOON,
    POOLS,
    TABLES,
    A,
    B,
    Depth,
    Pool,
    Side,
    Slot,
    block,
    filled,
)


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    return filled(tmp_path_factory.mktemp("pools") / "state.db")


def short(value):
    return str(value)[:50]


@pytest.mark.parametrize(
    ("line", "ids"),
    [
        ("", [1, 2, 3, 4]),
        (f"--where amount={HUGE}", [3]),
        ("--where amount__gt=-1 --where amount__lt=0x10", [4]),
        ("--where id__ne=1 --where id__ne=2", [3, 4]),
        ("--where label=007", [3]),
        (f"--where 'label={HOSTILE}'", [2]),
        ("--where label:=null", [4]),
        ("--where label__ne:=null", [1, 2, 3]),
        ("""--where 'label:="null"'""", [1]),
        ("""--where 'label__in=["007", null]'""", [3, 4]),
        ("--where id__in=1,0x3", [1, 3]),
        ("--where id__in=[]", []),
        ("--where side__not_in=buy", [2]),
        ("--where side__startswith=se", [2]),
        ("--where label__icontains=BOLD", [2]),
        ("--where owner__startswith=0xA1a", [2]),
        ("--where code__endswith=0xff", [3]),
        (f"--where price={FINE}", [2]),
        ("--where ratio=0.1", [3]),
        (f"--where route__contains={B},{A}", [2]),
        (f"""--where 'route=["{B}"]'""", [3]),
        (f"""--where 'route__in=[[], ["{B}"]]'""", [1, 3]),
        ("""--where 'extra={"a": [0.5]}'""", [1]),
        ("""--filter '{"extra__in": ["007", {"a": [0.5]}]}'""", [1, 3]),
        (f"""--filter '{{"or": [{{"price": {FINE}}}, {{"amount": -{HUGE}}}]}}'""", [1, 2]),
        (f"""--filter '{{"not": {{"amount": "{HUGE}"}}}}' --where side=buy""", [1, 4]),
        ("--order-by -amount --limit 3", [3, 2, 4]),
        ("--order-by -side,amount", [2, 1, 4, 3]),
        ("--order-by side --order-by=-amount", [3, 4, 1, 2]),
        ("--where amount=9 --at 0x0001", [4]),
        ("--where _block=1", []),
    ],
    ids=short,
)
def test_values_are_read_by_the_type_of_their_field(cli, db, line, ids):
    assert [row["id"] for row in cli.json("find", db, "pool", *shlex.split(line))["rows"]] == ids


@pytest.mark.parametrize(
    ("line", "status", "says"),
    [
        ("--where amount", 2, "NAME=VALUE"),
        ("--where amount>=5", 2, "amount__gt=0"),
        ("--where amout=1", 1, "no field 'amout'; it has id"),
        ("--where amount__above=1", 1, "no lookup 'above'"),
        ("--where amount__contains=1", 1, "does not apply"),
        ("--where amount=1.5", 1, "pool.amount cannot be '1.5'"),
        ("--where price=cheap", 1, "pool.price cannot be 'cheap': expected a decimal"),
        ("--where side=hold", 1, "'buy', 'sell'"),
        ("--where label=null", 1, ":="),
        ("--where label__in=a,null", 1, ":="),
        ("--where 'label__in=a, b'", 1, "only a comma"),
        ("--where label:=ann", 2, "expected JSON"),
        ("--where label:=7", 1, "expected a str"),
        (f"--where route={A}", 1, "a JSON array"),
        ("--where route=" + "[" * 10**5, 1, "pool.route cannot be"),
        (f"--where ratio:={2**53 + 1}", 1, "holds exactly"),
        ("--where id__in=" + ",".join(["1"] * 10_001), 1, "at most 10,000"),
        ("--where id=1 " * 257, 1, "at most 256"),
        ("--filter []", 1, "a filter is a dict"),
        ("""--filter '{"id": 1, "id": 2}'""", 2, "'id' comes twice"),
        ("--filter '" + '{"not":' * 17 + "{}" + "}" * 17 + "'", 1, "at most 16 deep"),
        ("--filter " + "[" * 10**5, 2, "--filter cannot be"),
        ("--order-by route", 1, "no order"),
        ("--after -abc", 1, "after cannot be '-abc'"),
        ("--at 3", 1, "the tip is 2"),
    ],
    ids=short,
)
def test_a_bad_query_is_one_line_that_names_the_cause(cli, db, line, status, says):
    assert says in cli.error("find", db, "pool", *shlex.split(line), status=status)


def test_the_token_goes_to_standard_error_and_leads_to_the_next_page(cli, db):
    query = ["find", db, "pool", "--order-by", "-amount", "--limit", 3]
    shown = cli(*query)
    token = re.fullmatch(r"There are more; go on with --after (\S+)\n", cli.err)[1]
    assert token not in shown and repr(HOSTILE) in shown and "\x1b" not in shown
    assert cli.json(*query)["next"] == token
    assert cli.json(*query, "--after", token) == {"rows": [to_dict(POOLS[0])], "next": None}
    assert cli.err == ""
    assert "same where" in cli.error(*query, "--after", token, "--where", "side=buy")


def test_events_come_with_their_blocks(cli, db):
    query = ["find", db, "swap", "--where", "pool=4", "--where", "_time__gt=2024-01-05T12:01"]
    time = "2024-01-05T12:02:00+00:00"
    assert cli.json(*query)["rows"] == [
        {"_block": 2, "_time": time, "_hash": "0x0002", "index": 1, "pool": 4}
    ]
    assert cli(*query).split() == ["_block", "_time", "index", "pool", "2", time, "1", "4"]


def test_explain_prints_the_stores_line_and_no_rows(cli, db):
    with connect(db, TABLES, read_only=True) as store:
        line = store.explain(Pool, {"side": "buy"}, order_by="-amount", at=1)
        assert line != store.explain(Pool)
    query = ["find", db, "pool", *shlex.split("--where side=buy --order-by -amount --at 1")]
    assert cli(*query, "--explain") == line + "\n"
    assert cli.json(*query, "--explain") == {"explanation": line}


def test_info_shows_indexes_and_refs(cli, db):
    tables = {it["name"]: it for it in cli.json("info", db)["tables"]}
    assert tables["pool"]["indexes"] == [["amount"], ["side", "amount"]]
    assert (tables["swap"]["indexes"], tables["swap"]["refs"]) == ([["pool"]], {"pool": "pool"})
    assert {"pool   side, amount", "swap   pool   pool"} <= set(cli("info", db).splitlines())


def test_history_goes_newest_first_for_versions_and_for_many_samples(cli, path):
    with connect(filled(path), TABLES) as store:
        times = [NOON + timedelta(minutes=n) for n in range(120)]
        store.upsert_rows(
            [Depth(id=id, time_at=it, value=[HUGE]) for it in times for id in (True, False)]
        )
    between = ["--first", times[1].isoformat(), "--last", times[-2].isoformat()]
    for args, count in (["pool", 4], 2), (["depth", "no"], 120), (["depth", "no", *between], 118):
        forwards = cli.json("history", path, *args)
        assert len(forwards) == count
        assert cli.json("history", path, *args, "--reverse") == forwards[::-1]


SLOTS = [
    Slot(open=open, side=side, start=NOON + timedelta(microseconds=n), size=-HUGE, sizes=sizes)
    for open in (False, True)
    for side in Side
    for n, sizes in enumerate([[], [HUGE, None, -1]])
]


@pytest.fixture
def slots(path):
    with connect(filled(path), TABLES) as store:
        store.apply_block(block(3), SLOTS)
    return path


def test_bool_enum_time_and_big_keys_are_taken_as_they_are_printed(cli, slots):
    rows, after = [], []
    for slot in map(to_dict, SLOTS):
        rows.append(slot)
        key = [json.dumps(slot["open"]), slot["side"], slot["start"], slot["size"]]
        assert cli.json("get", slots, "slot", *key) == slot
        assert cli.json("history", slots, "slot", *key)[0]["row"] == slot
        assert cli.json("list", slots, "slot", "--limit", 1, *after)["rows"] == [slot]
        cli("list", slots, "slot", "--limit", 1, *after)
        after = shlex.split(cli.err.partition("go on with")[2])
    assert rows[1]["sizes"] == [str(HUGE), None, "-1"]
    assert cli.json("list", slots, "slot", "false", "sell")["rows"] == rows[2:4]
    assert [it["after"] for it in cli.json("diff", slots, "slot", 2)] == rows
    wanted = ["--where", "open=true", "--where", f"sizes__contains=[{HUGE}, null]"]
    assert cli.json("find", slots, "slot", *wanted)["rows"] == rows[5::2]
    assert "expected a bool" in cli.error("list", slots, "slot", "maybe")


@pytest.mark.parametrize("file", ["out.csv", "out.jsonl", "out.parquet"])
def test_lists_and_such_keys_survive_an_export_an_import_and_a_copy(cli, slots, file):
    cli("export", slots, "slot", file)
    cli("migrate", "new.db", "tests.support.pools_store:Slot", "--start-block", 3)
    cli("import", "new.db", "slot", file, "--first", 3, "--last", 3)
    cli("copy", "new.db", "copy.db")
    assert cli.json("list", "copy.db", "slot")["rows"] == list(map(to_dict, SLOTS))


def test_the_pages_examples_print_what_it_shows(cli):
    page = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
    section = page.split("### `find`")[1].split("\n### ")[0]
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], {"__name__": __name__})
    examples = re.findall(r"^\$ state-store (.*)\n([^$`]*)", section, re.M)
    assert examples
    for command, shown in examples:
        assert cli(*shlex.split(command)) + cli.err == shown

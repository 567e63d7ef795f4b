"""The `state-store` command, as people and programs use it."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
import typer

from state_store import BatchBounds, Block, Coverage, Cursor, connect, to_dict
from state_store.cli import app, arguments, loading
from state_store.cli.overview import bar
from state_store.jobs import Jobs, LocalStaging
from tests.support.export_store import (
    ALICE,
    BOB,
    CAROL,
    MOST,
    NOON,
    SAMPLES,
    TABLES,
    Balance,
    Tick,
    Transfer,
    fill,
)

COMMAND = [sys.executable, "-m", "state_store.cli"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and a pseudo-terminal")


@pytest.fixture
def store(path):
    with connect(path, TABLES) as store:
        fill(store)
        yield store


@pytest.fixture
def db(store, path):
    return path


def commands():
    def leaves(name, command):
        inner = getattr(command, "commands", None)
        if not inner:
            return [(name.strip(), command)]
        return [leaf for word in inner for leaf in leaves(f"{name} {word}", inner[word])]

    return dict(leaves("", typer.main.get_command(app.build())))


def test_every_command_and_option_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
    sections = dict(re.findall(r"^### `([a-z ]+)`\n(.*?)(?=^##|\Z)", page, re.M | re.S))
    assert sections.keys() == commands().keys()
    for name, command in commands().items():
        options = {it for param in command.params for it in param.opts if it.startswith("--")}
        assert "--namespace" in options, name
        named = set(re.findall(r"--[a-z-]+", sections[name]))
        assert options - {"--namespace", "--json"} <= named, name


def test_help_lists_every_command(cli):
    assert set(app.COMMANDS) <= set(cli("--help").split())


@pytest.mark.parametrize(
    "line",
    [
        "info @",
        "get @ t k",
        "list @ t",
        "find @ t",
        "history @ t k",
        "diff @ t 1",
        "watch @",
        "upgrade @",
        "revert @ 1 --yes",
        "drop @ --yes",
        "prune @ --retention 1",
        "compact @",
        "verify @",
        "import @ t f.csv",
        "export @ t f.csv",
        "export @ --bundles out",
        "copy @ new.db",
        "jobs list @",
        "jobs show @ id",
        "jobs cancel @ id",
        "worker @ --once",
    ],
)
def test_a_mistyped_path_is_one_line_and_creates_nothing(cli, tmp_path, line):
    assert "typo.db" in cli.error(*line.replace("@", "typo.db").split())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("line", "status", "says"),
    [
        ("get @ balances 1", 1, "it has balance"),
        ("get @ balance 0x12", 1, "expected an address"),
        ("get @ tick 007", 1, "(pool, index)"),
        ("get @ tick 007 1.5", 1, "tick.index cannot be '1.5'"),
        ("list @ balance --at 31", 1, "the tip is 30"),
        ("list @ balance --at 0xdead", 1, "no recorded block"),
        ("list @ balance --at 2024-13-01", 1, "not an ISO time"),
        ("list @ tick --jsno", 2, "--jsno"),
        ("export @ balance out.xlsx", 1, ".parquet"),
        ("export @ balance nowhere/out.csv", 1, "out.csv: No such file"),
        ("export @ balance", 2, "TABLE and FILE"),
        ("import @ balance in.csv --map amount", 2, "FIELD=COLUMN"),
        ("migrate @ nowhere:TABLES", 1, "No module named 'nowhere'"),
        ("migrate @ os:sep", 1, "neither a declared class"),
        ("prune @ --retention 1 --finality-depth 5", 1, "finality_depth=5"),
        ("jobs show @ nothing", 1, "nothing"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(cli, db, line, status, says):
    assert says in cli.error(*line.replace("@", db.name).split(), status=status)


@pytest.mark.parametrize(
    "args",
    [
        ["postgresql://me:hunter2@localhost/db", "info"],
        ["info", "state.db", "libsql://localhost?authToken=hunter2"],
        ["info", "me:hunter2@localhost/db"],
        ["info", "postgresql:me:hunt//er2@localhost/db"],
        ["info", "localhost?authToken=hunter2"],
        ["get", "state.db", "mongodb://me:hunt@er2@localhost/db", "key"],
    ],
)
def test_a_secret_in_a_misplaced_url_is_not_printed(cli, db, args):
    assert app.run(args) != 0
    cli("--version")
    assert "***" in cli.err
    assert not re.search("hunt|er2", cli.err)


def test_the_token_of_the_environment_goes_only_to_libsql(monkeypatch):
    monkeypatch.setenv("STATE_STORE_AUTH_TOKEN", "token")
    urls = ["libsql://localhost", "libsql://localhost?authToken=own", "postgresql://localhost"]
    found = [arguments.settings_for(url, None).get("auth_token") for url in urls]
    assert found == ["token", None, None]


@pytest.mark.parametrize("at", ["10", "0x000a", "2024-01-05T12:15", "2024-01-05T14:15+02:00"])
def test_a_block_is_a_height_a_hash_or_a_time(cli, db, at):
    assert cli.json("get", db, "balance", ALICE, "--at", at)["amount"] == "5"


def test_keys_are_read_by_their_declared_type(cli, db):
    assert cli.json("get", db, "tick", "007", "-60")["liquidity"] == -120
    assert cli.json("get", db, "tick", "007", "0x3c")["liquidity"] == 120
    assert cli.json("get", db, "tick", "7", "0")["liquidity"] == 1
    assert cli.json("get", db, "sample", "0x01") == to_dict(SAMPLES[1])
    assert cli.json("get", db, "price", "eth", "--at", "2024-01-05 12:02:30")["value"] == 2002.5
    assert cli.json("get", db, "balance", BOB) is None


@pytest.mark.parametrize("order", [[], ["--reverse"]])
@pytest.mark.parametrize("table", ["tick", "transfer", "sample"])
def test_pages_join_up_to_the_whole_table(cli, db, store, table, order):
    rows, after = [], []
    while True:
        page = cli.json("list", db, table, "--limit", 1, *order, *after)
        rows += page["rows"]
        if page["next"] is None:
            break
        after = [f"--after={part}" for part in page["next"]]
    found = [{name: row[name] for name in row if name != "_block"} for row in rows]
    assert found[:: -1 if order else 1] == list(map(to_dict, store.scan(store.entities[table])))


def test_a_table_says_how_to_go_on(cli, db):
    assert cli("list", db, "tick", "007", "--limit", 2).splitlines() == [
        "pool  index  liquidity",
        "007   -60    -120",
        "007   0      0",
    ]
    assert "--after 007 --after 0" in cli.err


def test_history_and_diff_are_exact(cli, db):
    versions = cli.json("history", db, "balance", ALICE)
    assert [(it["lower"], it["upper"], it["row"]["amount"]) for it in versions] == [
        (10, 20, "5"),
        (20, None, str(MOST)),
    ]
    assert len(cli.json("history", db, "price", "eth")) == 3
    assert cli.json("diff", db, "balance", 30) == []
    assert [line.split()[:3] for line in cli("diff", db, "balance", 10).splitlines()[1:]] == [
        [ALICE, "changed", "amount"],
        [BOB, "removed", "amount"],
        [BOB, "removed", "label"],
        [CAROL, "added", "amount"],
        [CAROL, "added", "label"],
    ]


def test_watch_prints_the_feed(cli, db, store):
    store.revert_to(20)
    lines = cli("watch", db, "transfer", "--after", 1, "--timeout", 0, "--json").splitlines()
    assert [json.loads(line)["kind"] for line in lines] == ["committed", "reverted"]
    assert cli("watch", db, "--after", 3, "--timeout", 0) == "4  reverted to 20\n"


def test_stored_text_stays_text(cli, db, store):
    text = "[bold]:smile:\x1b[2J\x9b\u202e\n" + "x" * 5000
    store.apply_block(
        Block(31), [Balance(holder=BOB, amount=1, label=text)], cursor=Cursor("sync", text)
    )
    for args in (["get", db, "balance", BOB], ["list", db, "balance"], ["info", db]):
        assert repr(text) in cli(*args)
        assert json.dumps(text) in cli(*args, "--json")


def test_info_shows_gaps_and_stale_cursors(cli, db, store):
    store.revert_to(20)
    store.write_block(Block(59), entities=[Balance])
    info = cli.json("info", db)
    assert (info["tip"], info["cursors"][0]["stale"]) == (59, True)
    assert info["tables"][0]["coverage"]["gaps"] == [[21, 58]]
    assert f"1 gap\n  {'█' * 21}{'·' * 38}█\n  missing 21 to 58" in cli("info", db)


def test_the_smallest_gap_shows_in_the_bar():
    assert bar(Coverage(0, [], [(10**6, 10**6)], None), 4 * 10**6 - 1, 4) == "█▒██"


@pytest.mark.parametrize("args", [["revert", 10], ["drop"]])
def test_without_a_terminal_nothing_goes_unless_told(cli, db, store, args):
    cli(args[0], db, *args[1:], status=1)
    assert re.search(r"balance: \d writes.*give --yes", cli.err, re.S)
    assert store.tip() == 30


@posix
@pytest.mark.parametrize(("answer", "status", "tip"), [(b"y\n", 0, 10), (b"\n", 1, 30)])
def test_on_a_terminal_revert_asks_first(db, store, answer, status, tip):
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)
    done = subprocess.run([*COMMAND, "revert", db, "10"], stdin=terminal, capture_output=True)
    os.close(keyboard)
    os.close(terminal)
    assert b"from 30 to 10, undoing 2 blocks" in done.stderr
    assert (done.returncode, store.tip()) == (status, tip)


def test_a_dry_run_reports_what_the_revert_then_does(cli, db, store):
    planned = cli.json("revert", db, "0x000a", "--dry-run", "--yes")
    assert store.tip() == 30
    assert cli.json("revert", db, 10, "--yes") == planned | {"dry_run": False}
    assert store.tip() == 10


def test_namespaces_are_made_copied_and_dropped_apart(cli, db):
    cli(
        "migrate",
        db,
        "tests.support.export_store:Balance",
        "--namespace",
        "new",
        "--start-block",
        7,
    )
    assert cli.json("info", db, "--namespace", "new")["tables"][0]["coverage"]["start"] == 7
    assert cli.json("copy", db, db, "--to-namespace", "late", "--from", 20)["tip"] == 30
    assert "floor" in cli.error("list", db, "balance", "--at", 10, "--namespace", "late")
    cli("drop", db, "--yes", "--namespace", "late")
    cli.error("info", db, "--namespace", "late")
    assert cli.json("info", db)["tip"] == 30


def test_a_missing_store_is_answered_with_the_namespaces_that_have_one(cli, database_url):
    url = database_url
    for name in "base", "main_net":
        cli("migrate", url, "tests.support.export_store:Balance", "--namespace", name)
    for args in ["info"], ["list", "balance"], ["drop", "--yes"], ["info", "--namespace", "bass"]:
        said = cli.error(args[0], url, *args[1:])
        assert "'base', 'main_net'; choose one with --namespace" in said
    assert cli.json("info", url, "--namespace", "base")["tables"][0]["name"] == "balance"


def test_fractions_of_a_second_are_shown_and_taken(cli, db, store):
    for number, milliseconds in (31, 250), (32, 750):
        time = NOON + timedelta(hours=1, milliseconds=milliseconds)
        rows = [Balance(holder=BOB, amount=number), Transfer(log_index=0, value=number)]
        store.apply_block(Block(number, timestamp=time), rows)
    newest, between = cli.json("info", db)["time"], "2024-01-05T13:00:00.749999"
    assert newest == "2024-01-05T13:00:00.750000+00:00" and newest in cli("info", db)
    assert cli.json("get", db, "balance", BOB, "--at", newest)["amount"] == "32"
    assert cli.json("get", db, "balance", BOB, "--at", between)["amount"] == "31"
    assert cli.json("list", db, "transfer", "--at", between)["rows"][-1]["_block"] == 31
    assert cli.json("list", db, "transfer", "--at", between, "--after", 31)["rows"] == []
    assert "newest" in cli.error("get", db, "balance", BOB, "--at", "2024-01-05T13:00:00.751Z")
    assert cli.json("revert", db, between, "--yes")["tip"] == 31


def test_big_integers_inside_json_survive_a_parser_that_has_only_doubles(cli, db):
    one = json.loads(cli("get", db, "sample", "0x01", "--json"), parse_int=float)
    page = json.loads(cli("list", db, "sample", "--json"), parse_int=float)
    assert one["extra"] == page["rows"][1]["extra"] == {"a": [str(MOST), None, "é"]}


@pytest.fixture
def old(path):
    """A store of format 1."""
    return shutil.copyfile(Path(__file__).parents[1] / "formats" / "1.db", path)


def test_reading_leaves_an_old_format_and_upgrade_says_what_it_did(cli, old):
    for line in [
        "get @ tally 0",
        "list @ tally",
        "find @ tally --at 12",
        "history @ tally 0 --last 12",
        "diff @ tally 11 12",
        "watch @ --timeout 0",
        "verify @",
        "revert @ 12 --dry-run",
        "export @ tally out.csv --at 12",
        "copy @ copy.db",
        "jobs list @",
    ]:
        cli(*line.replace("@", old.name).split())
        assert cli.json("info", old)["format"] == 1, line
    rows = cli.json("list", old, "tally")
    assert cli("upgrade", old) == "Upgraded the store from format 1 to 2.\n"
    assert (cli.json("info", old)["format"], cli.json("list", old, "tally")) == (2, rows)
    assert cli("upgrade", old) == "The store has format 2 already.\n"
    assert cli.json("upgrade", old) == {"from": 2, "to": 2, "upgraded": False}


def test_upgrade_finishes_one_that_was_interrupted(cli, old):
    def interrupt(what, rows):
        if what == "blocks":
            raise KeyboardInterrupt

    few = BatchBounds(statements=2, rows_per_statement=1)
    with connect(old, batch=few) as store, pytest.raises(KeyboardInterrupt):
        store.migrate(progress=interrupt)
    assert cli("upgrade", old) == "Finished an interrupted upgrade to format 2.\n"


@posix
def test_on_a_terminal_upgrade_shows_its_progress(old):
    screen, terminal = os.openpty()
    env = os.environ | {"TERM": "xterm"}
    subprocess.run([*COMMAND, "upgrade", old], stderr=terminal, env=env, check=True)
    shown = os.read(screen, 2**16)
    os.close(screen)
    os.close(terminal)
    assert b"Upgrading: blocks" in shown


def test_prune_and_compact_say_what_went(cli, db):
    assert cli("prune", db, "--retention", 5) == "Deleted 1 version; the floor is 25.\n"
    assert "floor" in cli.error("export", db, "balance", "out.csv", "--at", 20)
    assert cli.json("compact", db, "--now", "2024-01-06") == {"samples_deleted": 0}
    assert cli.json("compact", db, "--now", "2024-02-06") == {"samples_deleted": 2}


def test_verify_fails_on_a_store_damaged_by_hand(cli, db):
    assert cli.json("verify", db) == {"ok": True, "problems": []}
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("UPDATE state__balance SET _upper = 25 WHERE _upper = 20")
    assert "balance" in cli("verify", db, status=1)


def test_import_maps_columns_and_overwrites_only_when_told(cli, db):
    Path("in.csv").write_text(f"blockNumber,block_hash,who,amount\n30,0x1…2,{BOB},0xff\n", "utf-8")
    args = ["import", db, "balance", "in.csv", "--map", "holder=who", "--ignore", "block_hash"]
    assert "overwrite" in cli.error(*args)
    assert cli(*args, "--overwrite") == "Loaded 1 row into balance, covering blocks 30 to 30.\n"
    assert cli.json("get", db, "balance", BOB)["amount"] == "255"


def test_import_points_out_a_gap_that_it_leaves(cli, db):
    Path("in.csv").write_text("block_number,log_index,value\n40,0,1\n")
    cli("import", db, "transfer", "in.csv")
    assert "Blocks 31 to 39 of transfer are not covered" in cli.err
    assert "again with --first 31 --overwrite" in cli.err
    Path("later.csv").write_text("block_number,log_index,value\n50,0,1\n")
    cli("import", db, "transfer", "later.csv", "--first", 41)
    assert "Blocks 31 to 39" in cli.err and "--overwrite" not in cli.err  # it would erase block 40
    cli("import", db, "transfer", "in.csv", "--first", 31, "--overwrite")
    assert cli.err == ""


@pytest.mark.parametrize(("order", "day"), [("day-first", "02-01"), ("month-first", "01-02")])
def test_import_takes_the_order_of_dates_that_fit_both(cli, db, order, day):
    Path("in.csv").write_text("id,time,value\nbtc,1/2/2024 0:00,1\n")
    assert "--dates" in cli.error("import", db, "price", "in.csv")
    assert "day-first or" in cli.error("import", db, "price", "in.csv", "--dates", "dmy")
    cli("import", db, "price", "in.csv", "--dates", order)
    assert cli.json("get", db, "price", "btc")["time_at"].startswith(f"2024-{day}")


def test_events_beyond_a_gap_can_be_listed_and_exported(cli, path):
    with connect(path, TABLES) as store:
        store.migrate()
        Path("in.csv").write_text("block_number,log_index,value\n40,0,1\n42,0,2\n")
        cli("import", path, "transfer", "in.csv")
        store.write_range(0, 50, [], entities=[Balance])
    export, listing = ["export", path, "transfer", "out.csv"], ["list", path, "transfer"]
    for command in (export, listing):
        assert "with --from 40 --at 42" in cli.error(*command)
        assert "39 to 39" in cli.error(*command, "--from", 39, "--at", 42)
    assert cli.json(*export, "--from", 41, "--at", 42)["rows"] == 1
    covered = [*listing, "--from", 40, "--at", 42]
    assert cli.json(*covered, "--reverse", "--after", 42)["rows"][0]["_block"] == 40
    assert cli.json(*covered, "--after", 42)["rows"] == []
    cli("import", path, "transfer", "in.csv", "--first", 0, "--overwrite")
    assert "with --at 42" in cli.error(*export)
    cli.error("export", path, "balance", "out.csv", "--from", 40)
    cli.error("list", path, "balance", "--from", 40)


def test_a_worker_reports_each_job_and_jobs_can_be_cancelled(cli, db, store, tmp_path):
    jobs = Jobs(store, LocalStaging(tmp_path / "uploads"))
    job = jobs.init("price", format="csv")
    upload = Path(job.upload_url.removeprefix("file://"))
    upload.write_text("id,time_at,value\nbtc,2024-01-05T00:00:00Z,1.5\n")
    jobs.commit(job.id)
    assert [it["state"] for it in cli.json("jobs", "list", db)] == ["committed"]
    assert cli("worker", db, "--once") == f"{job.id}  Loaded 1 row into price.\n"
    assert cli.json("jobs", "show", db, job.id)["state"] == "done"
    cli("jobs", "cancel", db, job.id)
    assert cli.json("jobs", "list", db) == []


def test_an_interrupted_import_is_left_for_a_worker(cli, db, monkeypatch):
    def interrupt(job):
        raise KeyboardInterrupt

    Path("in.csv").write_text("block_number,log_index,value\n31,0,1\n")
    with monkeypatch.context() as patch:
        patch.setattr(loading, "_stage", interrupt)
        assert cli("import", db, "transfer", "in.csv", status=130) == ""
    assert "is unfinished" in cli.err
    assert cli.json("worker", db, "--once")["loaded"] == 1


def test_export_writes_a_file_or_every_tables_bundles(cli, db):
    done = cli.json("export", db, "transfer", "out.jsonl", "--at", 10)
    assert done == {"file": "out.jsonl", "rows": 2, "height": 10}
    assert cli.json("export", db, "--bundles", "out").keys() == {"balance", "tick", "transfer"}
    assert cli.json("export", db, "tick", "--bundles", "out")["tick"]["unchanged"] == [1]
    assert cli.err == ""


@posix
def test_a_closed_pipe_ends_quietly(db, store):
    store.apply_block(Block(31), [Tick(pool="p" * 500, index=n, liquidity=n) for n in range(1000)])
    args = [*COMMAND, "diff", db, "tick", "30"]
    with subprocess.Popen(args, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_quietly(db, number):
    with subprocess.Popen(
        [*COMMAND, "watch", db, "--after", "2", "--timeout", "60"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"3  committed 30: balance\n"
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == (b"", 128 + number)


def test_get_loads_nothing_that_it_does_not_need(db):
    program = "import sys, state_store.cli.app as a; a.run(sys.argv[1:]); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", program, "get", db, "balance", ALICE])
    assert str(MOST).encode() in words
    assert not {b"pyarrow", b"duckdb", b"rich", b"psycopg", b"pymongo"} & set(words.split())

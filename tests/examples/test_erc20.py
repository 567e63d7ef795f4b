"""The example, on a synthetic chain and on a real token's whole history."""

import subprocess
import sys

from examples import erc20
from examples.erc20 import Balance, on_block
from state_store import connect
from tests.support.hum import BLOCKS, SHEET_HEIGHT, balances


def test_the_demo_shows_a_revert_bringing_back_the_past_balance(tmp_path):
    output = subprocess.check_output([sys.executable, erc20.__file__], cwd=tmp_path, text=True)
    now, past, reverted, new = (
        int(line.split()[-1].replace(",", "")) for line in output.splitlines()
    )
    assert now < past == reverted
    assert now != new < past
    assert not list(tmp_path.iterdir())


def test_the_indexed_history_equals_the_issuers_sheet(hum, path):
    output = hum.index(str(path))
    assert f"Applied {BLOCKS:,} blocks" in output
    assert f"13,299 holders own {sum(hum.sheet.values())} in all" in output
    with connect(path, [Balance]) as store:
        hum.assert_matches_sheet(store)
        assert balances(store, 10_000_000) == hum.added_up(10_000_000)


def test_it_equals_the_sheet_after_a_kill_and_a_restart(hum, path, tmp_path):
    hum.index_and_kill(str(path), tmp_path)
    with connect(path, [Balance]) as store:
        tip = store.tip()
        assert tip < SHEET_HEIGHT
        assert balances(store) == hum.added_up(tip)
    left = sum(block.number > tip for block, _ in hum.blocks)
    assert f"Applied {left:,} blocks" in hum.index(str(path))
    with connect(path, [Balance]) as store:
        hum.assert_matches_sheet(store)


def test_it_equals_the_sheet_after_a_deep_revert_and_a_replay(hum, path):
    with connect(path, [Balance]) as store:
        store.migrate()
        store.process(hum.blocks, on_block)
        report = store.revert_to(12_000_000)
        assert store.tip() == 12_000_000
        assert balances(store) == hum.added_up(12_000_000) != hum.sheet
        assert store.process(hum.blocks, on_block) == report.blocks
        hum.assert_matches_sheet(store)

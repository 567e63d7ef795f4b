"""The HUM token's whole history and its issuer's balance sheet, for tests on any backend."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from examples import erc20
from examples.erc20 import NOBODY, Balance, Transfer
from state_store import Block, NotMigratedError, Store, connect

SHEET_HEIGHT = 16_132_364
HOLDERS = 13_299
BLOCKS = 11_156


class Hum:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = sorted(folder.glob("transferLog*.json"))
        assert self.files, f"there are no logs in {folder}"

    @cached_property
    def blocks(self) -> list[tuple[Block, list[Transfer]]]:
        return list(erc20.read_logs(self.files))

    @cached_property
    def sheet(self) -> dict[str, int]:
        sheet = json.loads((self.folder / f"balanceSheet.at-{SHEET_HEIGHT}.json").read_bytes())
        return {holder.lower(): int(amount) for holder, amount in sheet.items()}

    def added_up(self, height: int) -> dict[str, int]:
        """The balances at any height, worked out without a store."""
        totals: Counter[str] = Counter()
        for block, transfers in self.blocks:
            if block.number <= height:
                for sender, receiver, value in transfers:
                    totals[sender] -= value
                    totals[receiver] += value
        return {holder: total for holder, total in totals.items() if total and holder != NOBODY}

    def assert_matches_sheet(self, store: Store) -> None:
        assert store.tip() == SHEET_HEIGHT
        found = balances(store, SHEET_HEIGHT)
        assert len(found) == HOLDERS
        assert found == self.sheet

    def index(self, url: str) -> str:
        """Run the example in a process of its own, and return what it printed."""
        command = _command(url, self.files)
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def index_and_kill(self, url: str, scratch: Path) -> None:
        """Run the example, and kill it without warning as soon as it has committed something."""
        # Nobody writes to this pipe, so the example cannot finish first on a fast machine.
        os.mkfifo(pipe := scratch / "never.json")
        with subprocess.Popen(_command(url, [*self.files[:-1], pipe])) as indexer:
            try:
                while _tip(url) is None:
                    assert indexer.poll() is None, "the example ended by itself"
                    time.sleep(0.01)
            finally:
                indexer.kill()


def balances(store: Store, height: int | None = None) -> dict[str, int]:
    return {row.holder: row.amount for row in store.scan(Balance, height)}


def _command(url: str, files: list[Path]) -> list[str]:
    return [sys.executable, erc20.__file__, "--store", url, *map(str, files)]


def _tip(url: str) -> int | None:
    with suppress(NotMigratedError), connect(url, [Balance]) as store:
        return store.tip()
    return None

"""The docs are true: their examples run, their links resolve and their references are whole."""

import ast
import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import state_store
import state_store.jobs
from state_store import BlockState, Store, View, Writer, WriteResult
from state_store.files.export import export_bundles, export_table
from state_store.jobs import Jobs

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
DOCS = sorted(ROOT.glob("docs/*.md"))
ALL_PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")])

PUBLIC = {
    name: getattr(package, name)
    for package in (state_store, state_store.jobs)
    for name in package.__all__
}
ERRORS = {name for name in PUBLIC if name.endswith(("Error", "Warning"))}
HANDLES = [Store, View, BlockState, Writer, WriteResult, Jobs]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def program_of(page):
    """A page's examples, in order. Other lines are blanked, so a traceback has the page's lines."""
    lines, inside = [], False
    for line in read(page).splitlines():
        inside = inside and line != "```"
        lines.append(line if inside else "")
        inside = inside or line == "```python"
    return "\n".join(lines)


def python(*arguments, cwd):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env={**os.environ, "COLUMNS": "100"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_examples(page, folder):
    program, script = program_of(page), folder / f"{Path(page).stem}_page.py"
    script.write_text(program, encoding="utf-8")
    # pytest runs the rest of the page too, when it imports it.
    runner = ["-m", "pytest", "-q"] if "\ndef test_" in program else []
    python(*runner, script, cwd=folder)


@pytest.mark.parametrize(
    "page", [page for page in (README, *DOCS) if program_of(page).strip()], ids=lambda p: p.name
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    run_examples(page, tmp_path)


def test_the_tutorials_command_prints_what_the_page_shows(tmp_path):
    page = "docs/tutorial.md"
    run_examples(page, tmp_path)
    [(command, shown)] = re.findall(r"```console\n\$ state-store (.*?)\n(.*?)```", read(page), re.S)
    printed = python("-m", "state_store.cli", *shlex.split(command), cwd=tmp_path)
    assert printed.split() == shown.split()


def prose_of(page):
    return re.sub(r"^```.*?^```", "", read(page), flags=re.M | re.S)


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_relative_link_and_anchor_resolves():
    links = [
        (page, link)
        for page in ALL_PAGES
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page))
    ]
    assert (README, "docs/tutorial.md") in links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\(docs/([^/)#]+\.md)", read(README))
    assert {page.name for page in DOCS} - set(linked) == set()


def rows_of(text):
    """What the first column of each table lists: each name, with its parameters if it has any."""
    cells = " ".join(re.findall(r"^\| (`.*?) \|", text, re.M))
    return dict(re.findall(r"`(\w+)(\([^`]*\))?[^`]*`", cells))


def reference_of(cls):
    return rows_of(read("docs/api.md").split(f"\n## {cls.__name__}\n")[1].split("\n## ")[0])


def test_the_errors_page_has_a_row_for_every_error():
    assert set(rows_of(read("docs/errors.md"))) == ERRORS - {"StateStoreError"}


def test_the_reference_has_every_public_name():
    assert set(PUBLIC) - ERRORS - set(re.findall(r"`(\w+)", read("docs/api.md"))) == set()


@pytest.mark.parametrize("cls", HANDLES, ids=lambda cls: cls.__name__)
def test_the_reference_has_every_member_of_a_class(cls):
    assert {name for name in dir(cls) if name[0] != "_"} - set(reference_of(cls)) == set()


def test_the_signatures_in_the_reference_are_the_real_ones():
    functions = {**PUBLIC, "export_table": export_table, "export_bundles": export_bundles}
    listed = rows_of(read("docs/api.md"))
    pairs = [(functions[name], listed[name]) for name in functions if listed.get(name)]
    for cls in HANDLES:
        members = reference_of(cls).items()
        pairs += [(getattr(cls, n), shown) for n, shown in members if shown and n not in functions]

    for function, shown in pairs:
        real = {n: p for n, p in inspect.signature(function).parameters.items() if n != "self"}
        parsed = ast.parse(f"def f{shown.replace(', ...', '')}: pass").body[0].args
        names = [each.arg for each in (*parsed.args, *parsed.kwonlyargs, parsed.kwarg) if each]
        assert names == list(real)[: len(names) if "..." in shown else None], function
        for name, default in re.findall(r"(\w+)=(\(\)|\w+)", shown):
            actual = real[name].default
            assert default == getattr(actual, "__name__", repr(actual)), (function, name)

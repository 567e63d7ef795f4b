"""The source uses only the public API of its dependencies, and does not look at the call stack."""

import ast
import importlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in ROOT.glob("state_store*/**/*.py")
    if "_pb2" not in path.name
}
#: The standard library documents these, despite their underscore.
DOCUMENTED = {"_asdict", "_replace", "_fields", "_make", "_exit"}
STORED_COLUMNS = {"_lower", "_upper"}
STACK = {"stack", "currentframe", "extract_stack", "walk_stack", "f_back"}
EXCEPTIONS = {
    # Postponed annotations of a class in a function can only be resolved in that function's frame.
    ("state_store/schema/declarations.py", "_getframe"),
    # Only the stack shows that pandas is fetching, and pandas would round decimals to floats.
    ("state_store/query/types.py", "currentframe"),
    ("state_store/query/types.py", "f_back"),
    # This is not the call stack: it is the SQL compiler's list of enclosing selects.
    ("state_store/query/past.py", "stack"),
    # libsql-client has no public way to tell which event loop a client belongs to.
    ("state_store_sqlite/libsql/client.py", "_session"),
    ("state_store_sqlite/libsql/client.py", "_loop"),
}


def private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*", name)) and name not in DOCUMENTED | STORED_COLUMNS


def defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.arg(arg=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name


def reached(tree, ours):
    """The private names that a module uses and that are not `ours`, and its uses of the stack."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr="__class__", ctx=ast.Store()):
                yield "__class__"
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                if name in STACK or (private(name) and name not in ours):
                    yield name
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
                if private(name):
                    yield name
            case ast.ImportFrom(module=module, names=names):
                parts = [*(module or "").split("."), *(alias.name for alias in names)]
                yield from (name for name in parts if private(name) or name in STACK)


def test_no_module_reaches_for_a_private_name_of_a_dependency_or_for_the_stack():
    ours = {name for tree in SOURCES.values() for name in defined(tree)}
    found = {(path, name) for path, tree in SOURCES.items() for name in reached(tree, ours)}
    assert found == EXCEPTIONS


def test_no_class_overrides_a_private_method_from_another_package():
    def package(cls):
        return cls.__module__.partition(".")[0]

    found = set()
    for path, tree in SOURCES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and node.bases:
                name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                cls = getattr(importlib.import_module(name), node.name)
                foreign = [base for base in cls.__mro__ if package(base) != package(cls)]
                found |= {
                    (path, method.name)
                    for method in node.body
                    if isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef)
                    if private(method.name) and any(method.name in vars(it) for it in foreign)
                }
    assert found == set()

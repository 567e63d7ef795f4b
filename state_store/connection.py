"""From a URL to a session on its backend."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from state_store.errors import ConfigurationError, NotMigratedError, show
from state_store.options import OpenStorage, Options, Settings
from state_store.schema.catalog import by_name
from state_store.schema.declarations import Row
from state_store.session import Session
from state_store.storage import Storage

_SCHEME = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+):/")
#: The most namespaces that an error names.
_NAMED = 20


def open_session(
    url: str | os.PathLike[str],
    entities: Iterable[type[Row]] | None,
    settings: Settings,
    most_statements: int | None = None,
) -> Session:
    """`most_statements` lowers the backend's own batch bounds, if the caller has set none."""
    if unknown := sorted(settings.keys() - Settings.__annotations__.keys()):
        raise ConfigurationError(
            f"there is no setting {unknown[0]}; there are {', '.join(Settings.__annotations__)}"
        )
    if not isinstance(url, str | os.PathLike):
        raise ConfigurationError(f"expected a URL or a path, not a {type(url).__name__}")
    options, url = Options(**settings), os.fspath(url)
    declared = None if entities is None else by_name(entities)
    scheme = _SCHEME.match(url)
    storage = _backend(scheme[1].lower() if scheme else "sqlite")(url, options)
    if most_statements and not options.batch and storage.batch.statements > most_statements:
        options = replace(options, batch=replace(storage.batch, statements=most_statements))
    try:
        try:
            return Session(storage, declared, options)
        except NotMigratedError:
            _name_other_stores(storage, options.namespace)
            raise
    except BaseException:
        storage.close()
        raise


def _name_other_stores(storage: Storage, missing: str | None) -> None:
    """If a database lacks one store and has others, the namespace is the likely mistake."""
    if others := storage.namespaces():
        names = sorted("the default one" if name is None else show(name) for name in others)
        asked = "the default namespace" if missing is None else f"the namespace {show(missing)}"
        more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
        raise NotMigratedError(
            f"there is no store in {asked}, but this database has stores in other namespaces: "
            f"{', '.join(names[:_NAMED])}{more}; choose one as the namespace"
        ) from None


@cache
def _backend(scheme: str) -> OpenStorage:
    from importlib.metadata import entry_points  # slow to import, and only needed here

    backends = entry_points(group="state_store.backends")
    if not backends:
        raise ConfigurationError("no backend is registered; install state-store with pip")
    if scheme not in backends.names:
        raise ConfigurationError(
            f"no backend takes {show(scheme)} URLs; there are {', '.join(sorted(backends.names))}"
        )
    open_storage: OpenStorage = backends[scheme].load()
    return open_storage

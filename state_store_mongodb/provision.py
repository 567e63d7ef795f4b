"""The only DDL: a database's two collections, made once and shared by all its stores.

MongoDB cannot roll DDL back. Each step here can be repeated, and none makes a store visible, so
a crash or a rival in the middle does no harm.
"""

from __future__ import annotations

from pymongo import IndexModel
from pymongo.errors import NetworkTimeout, OperationFailure

from state_store.errors import SchemaMismatchError
from state_store_mongodb.cluster import Cluster
from state_store_mongodb.documents import LEDGER, ROWS
from state_store_mongodb.places import PLACES

_READY = {"_id": "ready"}
#: Format 1 left no number, and no index of places.
_FORMAT = 2
#: Set as a collection is created, so ours can be told from another's at any moment.
_MARK = {"$jsonSchema": {"title": "state-store"}}
_NAMESPACE_EXISTS = 48


def _where_present(field: str, *more: str, unique: bool = False) -> IndexModel:
    keys = [(name, 1) for name in (field, *more)]
    only = {field: {"$exists": True}}
    return IndexModel(keys, name=field, unique=unique, partialFilterExpression=only)


_INDEXES = {
    LEDGER: [_where_present("_hash", unique=True), _where_present("_time")],
    ROWS: [
        IndexModel([("_key", "hashed")]),
        IndexModel([("_key", 1), ("_lower", 1)], name="_versions"),
        IndexModel("_key", name="_live", unique=True, partialFilterExpression={"_live": True}),
        _where_present("_deleted"),
        _where_present("_tags", "_id"),
        IndexModel(f"{PLACES}.$**", name=PLACES),
    ],
}


def provision(cluster: Cluster) -> None:
    database = cluster.database
    ready = database[LEDGER].find_one(_READY)
    if ready and ready.get("format", 1) >= _FORMAT:
        return
    for name in _missing(cluster):
        try:
            database.command("create", name, validator=_MARK, validationLevel="off")
        except OperationFailure as error:
            if error.code != _NAMESPACE_EXISTS or name in _missing(cluster):
                raise
    for name, indexes in _INDEXES.items():
        _build(cluster, name, indexes)
    if cluster.sharded and not ready:
        rows = database[ROWS].full_name
        cluster.client.admin.command("shardCollection", rows, key={"_key": "hashed"})
    database[LEDGER].replace_one(_READY, {"format": _FORMAT}, upsert=True)


def _build(cluster: Cluster, name: str, indexes: list[IndexModel]) -> None:
    """Over many rows a build outlasts the timeout. It goes on, and asking again waits for it."""
    while True:
        try:
            cluster.database[name].create_indexes(indexes)
            return
        except NetworkTimeout:
            cluster.database[name].find_one(_READY)  # raises if the server has fallen silent


def _missing(cluster: Cluster) -> list[str]:
    found = list(cluster.database.list_collections(filter={"name": {"$in": list(_INDEXES)}}))
    for collection in found:
        if collection["options"].get("validator") != _MARK:
            raise SchemaMismatchError(
                f"the database {cluster.database.name} has a collection {collection['name']} "
                "that is not a store's; rename it, or name another database in the URL"
            )
    return sorted(_INDEXES.keys() - {collection["name"] for collection in found})

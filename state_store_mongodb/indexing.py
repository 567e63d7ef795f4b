"""Adding indexes to rows that are stored already, which may be too many for one transaction."""

from __future__ import annotations

from functools import partial

from pymongo.client_session import ClientSession
from pymongo.read_concern import ReadConcern

from state_store_mongodb.cluster import Cluster
from state_store_mongodb.documents import ROWS, Document
from state_store_mongodb.order import END
from state_store_mongodb.places import PLACES, Declared, places_of

#: The most that one step rewrites.
_MOST_ROWS, _MOST_BYTES = 2000, 4 * 2**20


def place_rows(cluster: Cluster, session: ClientSession, prefix: str, new: Declared) -> None:
    """Give a table's rows their places in new indexes, over any that an earlier attempt left."""
    rows = cluster.database[ROWS]
    names = ["_lower", "_upper", *(name for columns in new.values() for name in columns)]
    fields: Document = {**dict.fromkeys(names, 1), "_size": {"$bsonSize": "$$ROOT"}}

    def step(after: str, limit: int) -> list[str]:
        where = {"_id": {"$gt": after, "$lt": prefix + END}, "_deleted": None}
        ids: list[str] = []
        places, size = [], 0
        # It is a transaction because a bare update may miss rows that are changing shards.
        with session.start_transaction(ReadConcern("snapshot")):
            found = rows.find(where, fields, sort=[("_id", 1)], limit=limit, session=session)
            for row in found.hint("_id_").to_list():
                ids.append(row["_id"])
                places.append(own := places_of(prefix, new, row))
                size += row["_size"] + sum(map(len, [*own, *own.values()]))
                if size > _MOST_BYTES:
                    break
            place = {"$arrayElemAt": [{"$literal": places}, {"$indexOfArray": [ids, "$_id"]}]}
            change = [{"$set": {PLACES: {"$mergeObjects": [f"${PLACES}", place]}}}]
            rows.update_many({"_id": {"$in": ids}}, change, hint="_id_", session=session)
        return ids

    # Steps grow, so that large rows are not read again and again for the few that fit in one.
    after, limit = prefix, 100
    while done := cluster.retrying(partial(step, after, limit)):
        after, limit = done[-1], min(2 * len(done), _MOST_ROWS)

"""Adding indexes to rows that are stored already."""

from __future__ import annotations

from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.read_concern import ReadConcern

from state_store_mongodb.documents import Document
from state_store_mongodb.places import PLACES, Declared, places_of

#: The text to a request, which holds 16 MB.
_MOST_BYTES = 2 * 2**20


def place_rows(
    rows: Collection[Document], where: Document, prefix: str, new: Declared, session: ClientSession
) -> None:
    """Give some rows their places in new indexes, over any that an earlier attempt left.

    It is a transaction because a bare update may miss rows that are changing shards.
    """
    names = ["_lower", "_upper", *(name for columns in new.values() for name in columns)]
    places: dict[str, Document] = {}

    def send() -> None:
        ids, values = list(places), {"$literal": list(places.values())}
        own = {"$arrayElemAt": [values, {"$indexOfArray": [ids, "$_id"]}]}
        change = [{"$set": {PLACES: {"$mergeObjects": [f"${PLACES}", own]}}}]
        rows.update_many({"_id": {"$in": ids}}, change, hint="_id_", session=session)
        places.clear()

    with session.start_transaction(ReadConcern("snapshot")):
        size = 0
        for row in rows.find(where | {"_deleted": None}, names, hint="_id_", session=session):
            places[row["_id"]] = own = places_of(prefix, new, row)
            size += sum(map(len, [row["_id"], *own, *own.values()]))
            if size > _MOST_BYTES:
                send()
                size = 0
        if places:
            send()

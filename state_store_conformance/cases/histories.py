"""Random histories, checked against the model."""

from state_store_conformance.model import Write
from state_store_conformance.state_machines import KEYS, TABLES, InAnyOrder, InOrder, explore
from state_store_conformance.stores import Stores
from state_store_conformance.variants import case, heavy_case


@case()
def blocks_reverts_prunes_and_restarts_agree_with_the_model(stores: Stores) -> None:
    explore(InOrder, stores)


@case()
def written_rewritten_and_shuffled_ranges_agree_with_the_model(stores: Stores) -> None:
    explore(InAnyOrder, stores)


@heavy_case()
def searches_of_a_busy_history_with_many_indexes_agree_with_the_model(stores: Stores) -> None:
    """Hypothesis favours short histories, in which few versions have ended."""
    machine = InAnyOrder(stores)
    random = machine.random

    def writes() -> list[Write]:
        places = [(name, key) for name in TABLES for key in KEYS]
        return [(name, key, random.randrange(10)) for name, key in random.sample(places, 6)]

    for _ in range(4):
        machine.apply([(1, writes()) for _ in range(10)], "process")
        machine.add_indexes(TABLES)
        machine.write_anywhere(8, [writes(), None, writes()], TABLES)
        machine.revert(2, by_hash=False)
        for _ in range(25):
            machine.searches_agree_now_and_in_the_past()

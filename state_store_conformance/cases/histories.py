"""Random histories, checked against the model."""

from state_store_conformance.state_machines import InAnyOrder, InOrder, explore
from state_store_conformance.stores import Stores
from state_store_conformance.variants import case


@case()
def blocks_reverts_prunes_and_restarts_agree_with_the_model(stores: Stores) -> None:
    explore(InOrder, stores)


@case()
def written_rewritten_and_shuffled_ranges_agree_with_the_model(stores: Stores) -> None:
    explore(InAnyOrder, stores)

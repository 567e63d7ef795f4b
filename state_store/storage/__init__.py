"""What a backend provides, and the tables that a store consists of. Start at `contract`."""

from state_store.storage.contract import *  # noqa: F403

"""Work on a whole store: creating, upgrading, pruning, copying and checking it."""

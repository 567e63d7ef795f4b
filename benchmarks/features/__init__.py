"""One feature at a time, each beside its own baseline."""

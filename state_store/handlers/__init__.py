"""Streams of blocks, and the state that a handler sees."""

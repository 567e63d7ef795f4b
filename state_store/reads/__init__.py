"""Answering questions about a store. Nothing here writes."""

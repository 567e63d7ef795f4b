"""The conformance suite on each backend, and what is particular to each engine."""

"""The README and the pages under `docs/`."""

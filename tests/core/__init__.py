"""The library's rules, which are the same on every backend."""

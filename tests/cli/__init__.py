"""The `state-store` command."""

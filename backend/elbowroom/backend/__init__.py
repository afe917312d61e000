"""The server: takes in samples, keeps them, and turns them into scores and offers."""

# The modules that programs may build on. docs/architecture.md says what that promises.
__all__ = ["pod_readings", "quantity", "readings", "server", "settings", "sources", "traces"]

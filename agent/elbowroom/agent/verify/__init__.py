"""Holds the counters against a load whose work is known. Only `doctor --verify` uses this, never the agent."""

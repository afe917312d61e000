"""The released home of the retention settings."""

from elbowroom.backend.retention_settings import Cutoffs, RetentionSettings

__all__ = ["Cutoffs", "RetentionSettings"]

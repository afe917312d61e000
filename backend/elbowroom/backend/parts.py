"""The backend's state and deciders, as the views that show all of them take it."""

from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.neighbours import Neighbours
from elbowroom.backend.fleet.workloads import Workloads
from elbowroom.backend.leadership import Leadership
from elbowroom.backend.oversubscription.lender import Lender
from elbowroom.backend.scoring.pipeline import Pipeline
from elbowroom.backend.settings import SettingsFile
from elbowroom.backend.store.database import Database


@dataclass(frozen=True, slots=True)
class Parts:
    fleet: Fleet
    workloads: Workloads
    neighbours: Neighbours
    pipeline: Pipeline
    lender: Lender
    database: Database
    settings: SettingsFile
    leadership: Leadership
    registry: CollectorRegistry
    clock: Callable[[], float]

"""The backend's state and deciders, as the views that show all of them take it."""

from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from elbowroom.backend.clock import Clock
from elbowroom.backend.fleet.neighbours import Neighbours
from elbowroom.backend.fleet.workloads import Workloads
from elbowroom.backend.leadership import Leadership
from elbowroom.backend.oversubscription.lender import OfferEngine
from elbowroom.backend.scoring.pipeline import Pipeline
from elbowroom.backend.settings import SettingsFile
from elbowroom.backend.state import FleetState
from elbowroom.backend.store.database import Database


@dataclass(frozen=True, slots=True)
class Parts:
    fleet: FleetState
    workloads: Workloads
    neighbours: Neighbours
    pipeline: Pipeline
    lender: OfferEngine
    database: Database
    settings: SettingsFile
    leadership: Leadership
    registry: CollectorRegistry
    clock: Clock

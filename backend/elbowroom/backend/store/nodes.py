"""Which system speaks for a node name. `Fleet` follows the same rules in memory."""

from sqlalchemy import Connection, bindparam, case, delete, func, select

from elbowroom.backend.store import bulk
from elbowroom.backend.store.schema import latest_samples, nodes, systems

# Needs `systems` with an outer join to `latest_samples`. Registering is a sign of life too.
LAST_SEEN = case(
    (latest_samples.c.observed_at > systems.c.updated_at, latest_samples.c.observed_at), else_=systems.c.updated_at
)

_ELIGIBLE = systems.c.is_node & systems.c.departed_at.is_(None)
_CANDIDATES = (
    select(systems.c.id, systems.c.origin, systems.c.first_seen, LAST_SEEN.label("last_seen"))
    .outerjoin_from(systems, latest_samples, latest_samples.c.system_id == systems.c.id)
    .where(systems.c.name == bindparam("name"), _ELIGIBLE)
)


def elect(connection: Connection, name: str, stale_after: float) -> None:
    """A live machine beats a trace, one that reports beats one that stopped, and then the newer claim wins."""
    candidates = connection.execute(_CANDIDATES, {"name": name}).all()
    candidates = [row for row in candidates if row.origin == "live"] or candidates
    if not candidates:
        connection.execute(delete(nodes).where(nodes.c.name == name))
        return
    freshest = max(row.last_seen for row in candidates)
    _, winner = max((row.first_seen, row.id) for row in candidates if freshest - row.last_seen <= stale_after)
    bulk.upsert(connection, nodes, [(name, winner)])


def contested(connection: Connection) -> list[str]:
    """The names that several systems claim. Their winner can change with time alone."""
    query = select(systems.c.name).where(_ELIGIBLE).group_by(systems.c.name).having(func.count() > 1)
    return list(connection.scalars(query))

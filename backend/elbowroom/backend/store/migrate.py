"""Brings a database to this release's schema, one replica at a time.

MySQL commits each DDL statement by itself, so every migration must be able to start again after being cut off.
"""

import logging
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine, inspect

from elbowroom.backend.store.errors import StoreUnavailableError
from elbowroom.backend.store.target import Target
from elbowroom.v1.errors import ElbowroomError

SCRIPTS = Path(__file__).with_name("migrations")
# Each script's name starts with its revision. Reading the names spares an up-to-date start the import of Alembic.
REVISIONS = sorted(path.name.partition("_")[0] for path in SCRIPTS.glob("versions/[0-9]*.py"))
HEAD = REVISIONS[-1]
VERSION_TABLE = "alembic_version"

_TIMEOUT_SECONDS = 3600.0  # altering a large table takes long
_LOCK_SECONDS = 60

log = logging.getLogger(__name__)


def is_current(connection: Connection, target: Target) -> bool:
    if not inspect(connection).has_table(VERSION_TABLE):
        return False
    revision = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
    if revision is not None and revision not in REVISIONS:
        raise ElbowroomError(
            f"the database {target.description} has schema {revision}, and this release knows none newer than {HEAD}; "
            "upgrade elbowroom, or name another database"
        )
    return revision == HEAD


def upgrade(target: Target) -> None:
    from alembic import command
    from alembic.config import Config

    engine = create_engine(target.dialect, creator=lambda: target.connect(_TIMEOUT_SECONDS), poolclass=NullPool)
    with engine.connect() as connection:
        _lock(connection, target)
        if is_current(connection, target):
            return  # another replica was quicker
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
        command.upgrade(config, HEAD)
        connection.commit()
    log.info("migrated %s to schema %s", target.description, HEAD)


def _lock(connection: Connection, target: Target) -> None:
    """Held until the connection closes."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return
    # A lock's name is server-wide and at most 64 characters long.
    query = f"SELECT GET_LOCK(CONCAT('elbowroom.', HEX(CRC32(DATABASE()))), {_LOCK_SECONDS})"
    if not connection.exec_driver_sql(query).scalar():
        raise StoreUnavailableError(f"another process is still migrating {target.description}; wait for it to finish")

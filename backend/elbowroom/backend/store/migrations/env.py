"""Alembic's entry point. `migrate.upgrade` supplies the connection, holds the lock and commits."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()

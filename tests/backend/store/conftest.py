import asyncio
import contextlib

import pytest

from elbowroom.backend.store import schema
from tests.support.store import Store


@pytest.fixture(scope="session")
def migrated_mysql_url(shared_mysql):
    url = shared_mysql.new_database()
    with contextlib.closing(Store(url)) as store:
        asyncio.run(store.upgrade())
    return url


@pytest.fixture
def mysql_url(shared_mysql, migrated_mysql_url):
    """Emptied, which is many times quicker than migrating for each test."""
    name = migrated_mysql_url.rpartition("/")[2]
    shared_mysql.admin(*(f"DELETE FROM {name}.{table}" for table in schema.metadata.tables))
    return migrated_mysql_url


@pytest.fixture
def open_store():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(contextlib.closing(Store(*arguments)))


@pytest.fixture
def store(open_store, database_url):
    return open_store(database_url)

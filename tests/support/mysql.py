"""Real MySQL servers on loopback, and plain SQL against either store."""

import contextlib
import functools
import itertools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pymysql
import pytest
import sqlalchemy

from tests.support.processes import Process, free_port, wait_for
from tests.support.tools import tool

PASSWORD = "s3cret-for-tests"
_OPTIONS = [
    "--no-defaults",
    "--user=root",  # ignored unless the tests run as root
    "--bind-address=127.0.0.1",
    "--mysqlx=OFF",
    "--secure-file-priv=NULL",
]
_QUICK = ["--skip-log-bin", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF"]


@functools.cache
def _engine(url):
    url = re.sub("^mysql:", "mysql+pymysql:", url.partition("?")[0])
    options = {"read_timeout": 60, "ssl_disabled": True} if url.startswith("mysql") else {"timeout": 60}
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, connect_args=options)


def sql(url, statement, **parameters):
    """Runs one statement with :named parameters, commits, and gives its rows."""
    with _engine(url).begin() as connection:
        result = connection.execute(sqlalchemy.text(statement), parameters)
        return result.all() if result.returns_rows else []


@functools.cache
def _template():
    """A data folder with our user in it, made once and removed at exit: copying it is much quicker than making it."""
    folder = tempfile.TemporaryDirectory(prefix="mysql-")
    script = Path(folder.name, "user.sql")
    script.write_text(f"CREATE USER elbowroom IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON `elbowroom%`.* TO elbowroom;\n")
    places = [f"--datadir={folder.name}/data", f"--init-file={script}"]
    subprocess.run(
        [tool("mysqld"), *_OPTIONS, *places, *_QUICK, "--initialize-insecure"], check=True, capture_output=True
    )
    Path(folder.name, "data", "auto.cnf").unlink()  # the server's UUID
    return folder


class MysqlServer:
    """`with MysqlServer(*options) as server`. It can be killed, frozen, and started again on the same port and data.

    Its zone is not UTC, so that any test would notice a time that depended on it.
    """

    def __init__(self, *options):
        self.program, self.options, self.port = tool("mysqld"), options, free_port()
        self.process = None
        self._names = itertools.count()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="mysql-"))  # short, as a socket's path must be
        try:
            shutil.copytree(Path(_template().name, "data"), self.folder / "data")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
        shutil.rmtree(self.folder)

    def start(self):
        places = [f"--datadir={self.folder}/data", f"--socket={self.folder}/socket", f"--port={self.port}"]
        command = [self.program, *_OPTIONS, *places, "--default-time-zone=+08:00", *self.options]
        self.process = Process(command, self.folder / "log")
        wait_for(lambda: self.process.assert_running() or self.admin("SELECT 1"), "MySQL", 120, pymysql.MySQLError)

    def kill(self):
        self.process.kill()

    def freeze(self):
        self.process.freeze()

    def thaw(self):
        self.process.thaw()

    def admin(self, *statements):
        """Runs statements as root in one session, and gives the last one's rows."""
        options = {"user": "root", "autocommit": True, "read_timeout": 120, "ssl_disabled": True}
        with pymysql.connect(host="127.0.0.1", port=self.port, **options) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def new_database(self):
        """The URL of an empty database."""
        name = f"elbowroom{next(self._names)}"
        self.admin(f"CREATE DATABASE {name}")
        return f"mysql+pymysql://elbowroom:{PASSWORD}@127.0.0.1:{self.port}/{name}"


@contextlib.contextmanager
def replication_group(size=3):
    """The members of a single-primary group, all online, with the primary first."""
    members = [MysqlServer() for _ in range(size)]
    shared = {
        "group-name": "5e1b0a52-7c53-4a0e-9d55-0e1b0a527c53",
        "group-seeds": ",".join(f"127.0.0.1:{member.port}" for member in members),
        "start-on-boot": "OFF",
        "communication-stack": "MYSQL",  # which uses the SQL port, and so stays on loopback
        "ssl-mode": "REQUIRED",
        "recovery-use-ssl": "ON",
        "member-expel-timeout": 0,
    }
    with contextlib.ExitStack() as stack:
        for number, member in enumerate(members, 1):
            own = shared | {"local-address": f"127.0.0.1:{member.port}"}
            member.options = [
                *(f"--server-id={number}", "--report-host=127.0.0.1", "--plugin-load-add=group_replication.so"),
                *("--gtid-mode=ON", "--enforce-gtid-consistency=ON"),
                *(f"--group-replication-{name}={value}" for name, value in own.items()),
            ]
            stack.enter_context(member)
            member.admin(
                "SET sql_log_bin = 0",
                f"CREATE USER recovery IDENTIFIED BY '{PASSWORD}'",
                "GRANT REPLICATION SLAVE, CONNECTION_ADMIN, BACKUP_ADMIN, GROUP_REPLICATION_STREAM ON *.* TO recovery",
                f"CHANGE REPLICATION SOURCE TO SOURCE_USER = 'recovery', SOURCE_PASSWORD = '{PASSWORD}'"
                " FOR CHANNEL 'group_replication_recovery'",
                f"SET GLOBAL group_replication_bootstrap_group = {int(number == 1)}",
                "START GROUP_REPLICATION",
                "SET GLOBAL group_replication_bootstrap_group = 0",
            )
        online = "SELECT COUNT(*) FROM performance_schema.replication_group_members WHERE member_state = 'ONLINE'"
        wait_for(lambda: members[0].admin(online) == [(size,)], "the group to form", timeout=120)
        yield members


@pytest.fixture(scope="session")
def shared_mysql():
    """Never crashed, and so excused from waiting for the disk."""
    with MysqlServer(*_QUICK, "--performance-schema=OFF", "--innodb-file-per-table=OFF") as server:
        yield server


@pytest.fixture
def mysql_url(shared_mysql):
    return shared_mysql.new_database()


@pytest.fixture
def own_mysql():
    """A server to kill, freeze or restart, whose `url` is an empty database."""
    with MysqlServer("--performance-schema=OFF") as server:
        server.url = server.new_database()
        yield server


@pytest.fixture(params=["sqlite", "mysql"])
def database_url(request, tmp_path):
    return request.getfixturevalue("mysql_url") if request.param == "mysql" else f"sqlite:///{tmp_path}/elbowroom.db"

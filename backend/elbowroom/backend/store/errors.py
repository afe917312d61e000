"""What a driver's exception means for the caller, and how to say it in one line."""

import sqlite3
from typing import Literal

import pymysql

from elbowroom.v1.errors import ElbowroomError

Kind = Literal["conflict", "disconnect", "unavailable", "permanent"]


class StoreUnavailableError(ElbowroomError):
    """The database is down, hung, full or read-only. The same call may succeed later."""


_WAIT = "check that MySQL is running and can be reached"
_READ_ONLY = "it is read-only: point --database at the primary"
_GRANT = "grant the user all privileges on this database"
_DAMAGED = "the tables are not as elbowroom made them: restore a backup, or start on an empty database"
_UNSUPPORTED = "this server forbids a statement that elbowroom needs: relax that rule, or use MySQL 8.0 or later"
_BUSY = "another session is holding locks: look for a long transaction"
_FULL = "free some disk space, or shorten the retention settings"

# https://dev.mysql.com/doc/mysql-errors/8.4/en/
_MYSQL: dict[int, tuple[Kind, str]] = {
    1044: ("permanent", f"check the database's name, and {_GRANT}"),
    1045: ("permanent", "check the user in --database, and the password"),
    1049: ("permanent", "make it with CREATE DATABASE, or correct the name in --database"),
    1054: ("permanent", _DAMAGED),
    1062: ("conflict", _BUSY),  # another replica inserted first; the next try will see its row
    1114: ("unavailable", _FULL),
    1130: ("permanent", "let the user connect from this host"),
    1142: ("permanent", _GRANT),
    1143: ("permanent", _GRANT),
    1146: ("permanent", _DAMAGED),
    1205: ("conflict", _BUSY),
    1213: ("conflict", _BUSY),
    1227: ("permanent", _GRANT),
    1235: ("permanent", _UNSUPPORTED),
    1290: ("unavailable", _READ_ONLY),
    1792: ("unavailable", _READ_ONLY),
    1836: ("unavailable", _READ_ONLY),
    2006: ("disconnect", _WAIT),
    2013: ("disconnect", _WAIT),
    3098: ("permanent", _UNSUPPORTED),
    3101: ("conflict", _BUSY),  # Group Replication's certification
    3750: ("permanent", _UNSUPPORTED),
    4031: ("disconnect", _WAIT),
}
_SQLITE: dict[int, tuple[Kind, str]] = {
    sqlite3.SQLITE_BUSY: ("conflict", _BUSY),
    sqlite3.SQLITE_LOCKED: ("conflict", _BUSY),
    sqlite3.SQLITE_CONSTRAINT: ("conflict", _BUSY),
    sqlite3.SQLITE_FULL: ("unavailable", _FULL),
    sqlite3.SQLITE_IOERR: ("unavailable", "check the disk"),
    sqlite3.SQLITE_READONLY: ("unavailable", "let this user write to the file and its folder"),
    sqlite3.SQLITE_CANTOPEN: ("permanent", "check that its folder exists, and that this user may write there"),
    sqlite3.SQLITE_NOTADB: ("permanent", "name another file"),
}


def diagnose(error: BaseException) -> tuple[Kind, str]:
    """The kind of failure, and its cause and remedy. SQL and its parameters are left out."""
    if isinstance(error, sqlite3.Error):
        kind, remedy = _SQLITE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, ("permanent", _DAMAGED))
        return kind, f"{error}; {remedy}"
    if isinstance(error, pymysql.InterfaceError):
        return "disconnect", f"the connection is closed; {_WAIT}"
    code, cause = error.args if len(error.args) == 2 else (0, error)
    rejected = isinstance(error, pymysql.ProgrammingError | pymysql.DataError | pymysql.IntegrityError)
    kind, remedy = _MYSQL.get(code, ("permanent", _DAMAGED) if rejected else ("unavailable", _WAIT))
    if code == 1105 and "prohibits" in str(cause):  # Percona's strict mode; proxies use that code for outages too
        kind, remedy = "permanent", _UNSUPPORTED
    if "SSL" in str(cause):
        remedy = "check the ssl_ parameters in --database against the server's certificate"
    return kind, f"{' '.join(str(cause).split())[:300]}; {remedy}"

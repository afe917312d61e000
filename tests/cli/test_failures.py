"""Each failure is one line that names its cause, with exit code 2 for a usage error and 1 for the rest."""

import socket

import click
import pytest

from elbowroom.cli.main import COMMANDS, cli
from tests.support.mysql import PASSWORD
from tests.support.processes import free_port, run_cli

ANY_PORTS = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0")


def failure(*arguments, code=1, **options):
    result = run_cli(*arguments, check=False, **options)
    assert (result.returncode, result.stdout) == (code, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("elbowroom: ")
    return line


@pytest.mark.parametrize("command", ["nodes", "scores", "recommend", "pods", "export"])
def test_an_unreachable_backend(command):
    address = f"127.0.0.1:{free_port()}"
    assert f"cannot reach the backend at {address}" in failure(command, env={"ELBOWROOM_BACKEND": address})


@pytest.mark.parametrize("flag", ["--grpc", "--http"])
def test_a_port_in_use(tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = failure("up", "--state-dir", tmp_path, *ANY_PORTS, flag, address)
    assert address in line
    assert "in use" in line


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@127.0.0.1/db", "me:hunter2@127.0.0.1", "mysql://me:hunter2@127.0.0.1:x/db"]
)
def test_a_database_url_that_cannot_be_right(url):
    line = failure("backend", *ANY_PORTS, "--database", url)
    assert "database" in line
    assert "hunter2" not in line


def test_a_wrong_password_or_database_name(mysql_url):
    denied = failure("backend", *ANY_PORTS, "--database", mysql_url.replace(PASSWORD, "hunter2"))
    unknown = failure("backend", *ANY_PORTS, "--database", mysql_url + "_typo")
    assert "Access denied" in denied
    assert "Unknown database" in unknown
    assert "hunter2" not in denied
    assert PASSWORD not in unknown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nods"], "No such command"),
        (["nodes", "--backend", "http://localhost:9740"], "is not HOST:PORT"),
        (["backend", "--config", "absent.yaml"], "does not exist"),
        (["backend", "--lease", "elbowroom"], "is not NAMESPACE/NAME"),
    ],
)
def test_a_usage_error(arguments, cause):
    assert cause in failure(*arguments, code=2)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_also_a_variable(name):
    command = cli.get_command(click.Context(cli), name)
    commands = [command, *getattr(command, "commands", {}).values()]
    options = [each for command in commands for each in command.params if isinstance(each, click.Option)]
    assert options
    for option in options:
        assert option.envvar == "ELBOWROOM_" + option.opts[0].lstrip("-").replace("-", "_").upper()

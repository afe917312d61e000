"""Commands run in this process, which spares a test the second that Python takes to start."""

import json

from click.testing import CliRunner

from elbowroom.cli.main import cli


def invoke(*arguments):
    """The result, with its `stdout` and `stderr`. A failure is raised as the command raised it."""
    return CliRunner().invoke(cli, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False)


def invoke_json(*arguments):
    return json.loads(invoke(*arguments, "--json").stdout)

"""`elbowroom enforcer`. Like the agent, it runs on every node and imports nothing that prints tables."""

from pathlib import Path
from urllib.parse import quote

import click

from elbowroom.agent.footprint import without_openssl

with without_openssl():
    from elbowroom.cli.host_options import node_name_option, root_option
    from elbowroom.cli.options import FOLDER, default_state_dir, endpoint_options, log_level_option, option
    from elbowroom.enforcer.main import EnforcerOptions, run_enforcer, undo
    from elbowroom.v1.endpoint import Endpoint


@click.command("enforcer")
@node_name_option
@root_option
@option("--state-dir", type=FOLDER, help="Holds what it knows.  [default: ~/.local/state/elbowroom/enforcer-NAME]")
@option("--dry-run", is_flag=True, help="Record what it would do, and write to no cgroup.")
@option("--undo", "undoing", is_flag=True, help="Put back all that an enforcer wrote, and exit.")
@endpoint_options
@log_level_option
def command(
    node_name: str, root: Path, state_dir: Path | None, dry_run: bool, undoing: bool, endpoint: Endpoint
) -> None:
    """Hold this node's borrowers to the memory that they borrowed, and make them give way when other pods need it.

    It writes to the borrowers' cgroups and to nothing else. When it is stopped, it puts their limits back.
    """
    if undoing and dry_run:
        raise click.UsageError("give --undo or --dry-run, not both")
    state_dir = state_dir or default_state_dir() / ("enforcer-" + quote(node_name, safe="")[:200])
    options = EnforcerOptions(node_name, root, state_dir, dry_run)
    if undoing:
        click.echo(f"Limits put back: {undo(options, endpoint)}. The enforcer has left nothing on this node.")
    else:
        run_enforcer(options, endpoint)

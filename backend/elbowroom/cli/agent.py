"""`elbowroom agent`. This process runs on every node, so it imports nothing that prints tables."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from elbowroom.agent.footprint import without_openssl

with without_openssl():
    from elbowroom.agent.main import AgentOptions, run_agent
    from elbowroom.agent.sampler import HostOptions
    from elbowroom.cli.host_options import host_options
    from elbowroom.cli.options import (
        FOLDER,
        Number,
        address,
        default_state_dir,
        endpoint_options,
        log_level_option,
        option,
    )
    from elbowroom.v1.endpoint import Endpoint


@click.command("agent")
@host_options
@option("--interval", type=Number(0.001, 3600), default=5.0, metavar="SECONDS", help="Between samples.")
@option("--pod-interval", type=Number(0.001, 3600), default=15.0, metavar="SECONDS", help="Between looks at the pods.")
@option("--state-dir", type=FOLDER, help="Holds the spool.  [default: ~/.local/state/elbowroom/agent-NAME]")
@option("--spool-bytes", type=click.IntRange(1), default=64 * 2**20, help="Past this, the oldest samples are dropped.")
@option(
    "--health",
    metavar="HOST:PORT",
    callback=lambda context, parameter, value: value and address(context, parameter, value),
    help="Serve GET /healthz here.",
)
@endpoint_options
@log_level_option
def command(host: HostOptions, endpoint: Endpoint, state_dir: Path | None, **options: Any) -> None:
    """Run the node agent: measure this machine and its pods, and stream the samples to a backend."""
    if state_dir is None:
        state_dir = default_state_dir() / ("agent-" + quote(host.node_name, safe="")[:200])
    run_agent(host, AgentOptions(state_dir, **options), endpoint)

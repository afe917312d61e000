"""The options that `agent` and `doctor` share, so that the doctor sees what the agent would."""

import os
import socket
from pathlib import Path

import click

from elbowroom.agent.pmu.binding import BINDINGS
from elbowroom.agent.sampler import HostOptions
from elbowroom.cli.options import FILE, FOLDER, bundle, option
from elbowroom.v1.identity import is_node_name
from elbowroom.v1.limits import MAX_NAME_LENGTH


def _node_name(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str:
    name = os.environ.get("NODE_NAME") or socket.gethostname().lower() if value is None else value
    if not is_node_name(name):
        raise click.BadParameter(f"{name[:64]!r} is not 1 to {MAX_NAME_LENGTH} printable characters")
    return name


def _root(_context: click.Context, _parameter: click.Parameter, value: Path) -> Path:
    if not any(os.path.isdir(value / name) for name in ("proc", "sys")):
        raise click.BadParameter(f"{value} holds neither proc nor sys; give the folder that the host's are under")
    return value.absolute()


node_name_option = option("--node-name", callback=_node_name, help="The Kubernetes node.  [default: the host name]")
root_option = option("--root", type=FOLDER, default="/", callback=_root, help="Holds the host's proc, sys and etc.")
host_options = bundle(
    "host",
    HostOptions,
    node_name=node_name_option,
    root=root_option,
    system_uuid=option("--system-uuid", help="Report under this UUID, not the machine's own."),
    no_node=option("--no-node", is_flag=True, help="This is a hypervisor, which supplies signals for its guests."),
    perf_binding=option("--perf-binding", type=click.Choice(BINDINGS), default="auto", help="How counters are opened."),
    events=option("--events", type=FILE, help="A TOML file that adds to the event catalog, or overrides it."),
    pod_counters=option("--pod-counters", is_flag=True, help="Count instructions, cycles and misses for each pod."),
    pod_counter_descriptors=option(
        "--pod-counter-descriptors",
        type=click.IntRange(1),
        default=4096,
        help="The most file descriptors for --pod-counters. Pods that do not fit take turns.",
    ),
)

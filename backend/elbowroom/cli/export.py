"""`elbowroom export`: stored samples out, as a trace."""

import contextlib
import itertools
from pathlib import Path

import click

from elbowroom.backend.traces.writer import TraceWriter
from elbowroom.cli import output
from elbowroom.cli.history import TARGET, Moment, stored_samples, writing
from elbowroom.cli.options import endpoint_options, json_option, option
from elbowroom.v1.endpoint import Endpoint
from elbowroom.v1.errors import ElbowroomError


@click.command()
@click.argument("nodes", nargs=-1, metavar="[NODE]...")
@option("--output", "-o", "path", type=TARGET, help="The file, gzipped if it ends in .gz.  [default: standard output]")
@option("--since", type=Moment(), help="From this long ago (6h, 7d) or this ISO 8601 time.  [default: all]")
@option("--until", type=Moment(), help="Up to this long ago or this time.  [default: now]")
@option("--rollups", is_flag=True, help="Five-minute means, which reach further back, in place of raw samples.")
@endpoint_options
@json_option
def command(
    nodes: tuple[str, ...],
    path: Path | None,
    since: float | None,
    until: float | None,
    rollups: bool,
    endpoint: Endpoint,
    as_json: bool,
) -> None:
    """Write stored samples out as a trace, which 'replay' and 'backtest' read.

    With --json it prints a list of samples or, if the trace goes to --output, how many it wrote.
    """
    responses = stored_samples(endpoint, nodes, since, until, rollups=rollups)
    # Its progress bar hides the cursor until it is closed.
    click.get_current_context().with_resource(contextlib.closing(responses))
    first = next(responses, None)
    if first is None:
        remedy = "the first are made after ten minutes" if rollups else "--rollups reaches further back"
        raise ElbowroomError(f"no stored samples match; check the nodes, --since and --until ({remedy})")
    samples = ((each.source, sample) for each in itertools.chain([first], responses) for sample in each.samples)
    if as_json and path is None:
        output.show_json_list(
            {"node": s.node_name, "system_uuid": s.system_uuid, "origin": s.origin, "no_node": s.no_node}
            | output.as_dict(sample)
            for s, sample in samples
        )
        return
    with writing(path) as file:
        writer = TraceWriter(file)
        for source, sample in samples:
            writer.write(source, sample)
    if as_json:
        output.show_json({"file": str(path), "samples": writer.samples})
    elif path is not None:
        click.echo(f"Wrote {writer.samples} samples to {path}.", err=True)

"""`elbowroom backtest`: policies judged on history."""

import contextlib
import csv
import itertools
import math
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import TextIO

import click
import msgspec

from elbowroom.backend.ingest.validation import decode_sample
from elbowroom.backend.oversubscription.backtest import Backtest, History, Shares, Verdict
from elbowroom.backend.oversubscription.policies import POLICIES
from elbowroom.backend.oversubscription.settings import DEFAULT_RISK, PolicySettings
from elbowroom.backend.readings import Sample
from elbowroom.backend.traces.text import DEFAULT_OPTIONS, ReadOptions
from elbowroom.backend.traces.writer import as_text
from elbowroom.cli import output
from elbowroom.cli.history import TARGET, Moment, stored_samples, writing
from elbowroom.cli.options import FILE, Number, bundle, endpoint_options, json_option, option
from elbowroom.cli.trace_files import load_traces, trace_options
from elbowroom.v1.endpoint import Endpoint
from elbowroom.v1.errors import ElbowroomError

_NEEDED = "cpu_used with cpu_capacity, or memory_used with memory_capacity"
_Nodes = Generator[tuple[str, Iterable[Sample]]]


class _Trial(msgspec.Struct):
    policies: tuple[str, ...]
    risk: float
    watermark: float
    skip_hours: float

    def backtest(self) -> Backtest:
        settings = PolicySettings(risk=self.risk, cpu_watermark=self.watermark, memory_watermark=self.watermark)
        policies = [
            msgspec.structs.replace(settings, policy=name).build() for name in dict.fromkeys(self.policies or POLICIES)
        ]
        return Backtest(policies, self.watermark, self.skip_hours * 3600)


@click.command()
@click.argument("traces", nargs=-1, type=FILE, metavar="[TRACE]...")
@bundle(
    "trial",
    _Trial,
    policies=option("--policy", "policies", multiple=True, type=click.Choice(list(POLICIES)), help="[default: all]"),
    risk=option("--risk", type=Number(1e-6, 0.5), default=DEFAULT_RISK, metavar="SHARE", help="For peak: 0.01 is 1%."),
    watermark=option("--watermark", type=Number(0.01, 1), default=0.8, metavar="SHARE", help="For every policy."),
    skip_hours=option(
        "--skip-hours", type=Number(0), default=24, metavar="HOURS", help="Each node's first, not judged."
    ),
)
@option("--offers", "offers_path", type=TARGET, help="Write one policy's every offer here, in CPUs and bytes.")
@option("--node", "nodes", multiple=True, help="Only this node.  [default: all]")
@option("--since", type=Moment(), help="Stored history from this long ago (7d) or this ISO 8601 time.  [default: all]")
@trace_options
@endpoint_options
@json_option
def command(
    traces: tuple[Path, ...],
    trial: _Trial,
    offers_path: Path | None,
    nodes: tuple[str, ...],
    since: float | None,
    endpoint: Endpoint,
    as_json: bool,
    reading: ReadOptions = DEFAULT_OPTIONS,
) -> None:
    """Show what each policy would have lent, and how often it would have been wrong.

    It judges the TRACEs or, with none, the five-minute means that the backend has stored.
    """
    if offers_path and len(set(trial.policies)) > 1:
        raise click.UsageError("--offers writes one policy's offers, so give --policy once")
    if traces and since is not None:
        raise click.UsageError("--since is for stored history, so give it without a TRACE")
    if offers_path and offers_path.exists() and any(map(offers_path.samefile, traces)):
        raise click.UsageError("--offers would overwrite a TRACE, so name another file")
    backtest, measured = trial.backtest(), 0
    with writing(offers_path) if offers_path else contextlib.nullcontext() as file:
        if file:
            file.write("time,node,cpu,memory\n")
        found = _from_traces(traces, nodes, reading) if traces else _from_backend(endpoint, nodes, since)
        click.get_current_context().with_resource(contextlib.closing(found))  # its bar holds the terminal's cursor
        for name, samples in found:
            history = History(samples)
            offers = backtest.add(history)
            measured += history.is_measured
            if file:
                _write_offers(file, name, history, offers[next(iter(offers))])
        if not measured and traces:
            raise ElbowroomError(f"no row has {_NEEDED}, which a backtest needs; check the header and --node")
        if not measured:
            raise ElbowroomError("the backend has stored no five-minute means that match; wait, or give a TRACE")
    if as_json:
        output.show_json(msgspec.to_builtins(backtest.verdicts()))
    elif str(offers_path) != "-":
        _show(backtest.verdicts(), trial, measured)


def _from_traces(paths: Sequence[Path], names: Sequence[str], reading: ReadOptions) -> _Nodes:
    loaded = load_traces(paths, reading)
    nodes = [node for node in loaded if node.who.is_node and (not names or node.who.name in names)]
    with output.progress() as bar:
        for node in bar.track(nodes, description="Judging"):
            yield node.who.name, node.samples()


def _from_backend(endpoint: Endpoint, names: Sequence[str], since: float | None) -> _Nodes:
    responses = (each for each in stored_samples(endpoint, names, since, None, rollups=True) if not each.source.no_node)
    for (name, _), group in itertools.groupby(responses, lambda each: (each.source.node_name, each.source.system_uuid)):
        messages = (message for response in group for message in response.samples)
        yield name, (decode_sample(message, message.time.ToMicroseconds() / 1e6, []) for message in messages)


def _write_offers(file: TextIO, name: str, history: History, offers: Shares) -> None:
    node, amounts = as_text(name), (offers * history.capacities).tolist()
    csv.writer(file, lineterminator="\n").writerows(
        (f"{time:.6f}".rstrip("0").rstrip("."), node, _amount(cpu, 4), _amount(memory, 0))
        for time, (cpu, memory) in zip(history.times.tolist(), amounts, strict=True)
    )


def _amount(value: float, digits: int) -> str:
    return "" if math.isnan(value) else f"{value:.{digits}f}"


def _show(verdicts: list[Verdict], trial: _Trial, measured: int) -> None:
    judged = verdicts[0]
    if not judged.steps:
        output.show(f"No node has more than {trial.skip_hours + 1:g} hours of history to judge; lower --skip-hours.")
        return
    rows = []
    for verdict in verdicts:
        both = (msgspec.structs.astuple(each) if each else (None,) * 4 for each in (verdict.cpu, verdict.memory))
        cells = (
            f"{output.number(cpu, digits)} / {output.number(memory, digits)}"
            for cpu, memory, digits in zip(*both, (1, 2, 2, 0), strict=True)
        )
        rows.append((verdict.policy, *cells))
    short = f" {measured - judged.nodes} more had too little history." if measured > judged.nodes else ""
    output.show(
        output.table(["Policy", ">Lent %", ">Violated %", ">On the p90 node %", ">Changes a day"], rows),
        "",
        f"CPU / memory, over {judged.steps} five-minute steps of {judged.nodes} nodes.{short}",
        f"An offer is violated when it and the next hour's peak together pass {trial.watermark:.0%} of capacity.",
        "Five-minute means hide short spikes, so the risk on a live node is higher.",
    )

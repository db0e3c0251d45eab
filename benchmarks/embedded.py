"""`make bench-embedded`: from HTTP to history in a plain `forewarn up`, beside the released one."""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks import fleet, released
from benchmarks.fleet import Request
from benchmarks.processes import report, spread
from benchmarks.released import NOW, RELEASED
from benchmarks.workload import renamed, wait_until
from forewarn.schemas.runs import read_runs

CLIENTS = 6
_RECORDED = "SELECT least((SELECT count() FROM steps), (SELECT count() FROM verdicts)) AS n"


def events_per_second(tree: Path, sent: Sequence[Request]) -> float:
    """From the first request until history shows every step and its verdict."""
    with fleet.up(tree=tree) as system:
        system.wait_for("/healthz")
        began = time.monotonic()
        steps = asyncio.run(fleet.post(system.url, sent, connections=CLIENTS))
        events = sum(request.events for request in sent)
        # The metric comes first, since a query takes time from the process that is measured.
        wait_until(lambda: system.metric("forewarn_recorded_rows"), events + steps, "rows")
        query = {"sql": _RECORDED}
        wait_until(lambda: fleet.ask(system.url, "/v1/query", query)[0]["n"], steps, "steps")
        return events / (time.monotonic() - began)


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--repeats", default=3, help="Rates are the median of this many turns.")
@click.option("--copies", default=16, help="Of the file's runs, in each turn.")
@click.option("--per-request", default=100, help="Events, each of another run.")
def main(file: Path, repeats: int, copies: int, per_request: int) -> None:
    sent = list(fleet.requests(renamed(list(read_runs([file])), copies), per_request, 1))
    click.echo(f"{sum(r.events for r in sent):,} events from {CLIENTS} clients")
    rates: dict[str, list[float]] = defaultdict(list)
    with released.trees() as trees:
        for name in released.in_turns(repeats):
            rates[name].append(events_per_second(trees[name], sent))
    for name, found in rates.items():
        click.echo(f"{name}: {spread(found)} events/s")
    now, then = (statistics.median(rates[name]) for name in (NOW, RELEASED))
    report("now / released", now / then, 0.8, at_least=True)


if __name__ == "__main__":
    main()

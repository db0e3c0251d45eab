"""`make bench-gateway`: one event a request, beside the released worker and a bare web server."""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import psutil

from benchmarks import fleet, processes, released
from benchmarks.fleet import Request, Role, Site, cpu_seconds
from benchmarks.processes import report, spread
from benchmarks.released import NOW, RELEASED
from benchmarks.worker import steps_per_second
from benchmarks.workload import DEADLINE_SECONDS, renamed
from forewarn.schemas.runs import read_runs
from infra.kafka.local import free_port

CONNECTIONS = 500
_HEAD = b"POST /v1/events HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n"


class _Agent(asyncio.Protocol):
    """An HTTP library's client would take more of the two cores than the gateway does."""

    def __init__(self, requests: Iterator[bytes], done: "asyncio.Future[None]") -> None:
        self._requests, self._done, self._reply = requests, done, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._go_on()

    def data_received(self, data: bytes) -> None:
        self._reply += data
        if not self._reply.startswith(b"HTTP/1.1 202"):
            self._done.set_exception(RuntimeError(self._reply))
        elif self._reply.endswith(b"}"):
            self._reply = b""
            self._go_on()

    def _go_on(self) -> None:
        if request := next(self._requests, None):
            self._transport.write(request)
        else:
            self._transport.close()
            self._done.set_result(None)


def pace(server: Role, sent: Sequence[Request]) -> tuple[float, float]:
    """Steps a second, and the server's microseconds of CPU a request."""
    requests = iter([_HEAD % len(one.body) + one.body for one in sent])

    async def agent() -> None:
        loop, port = asyncio.get_running_loop(), int(server.url.rpartition(":")[2])
        done = loop.create_future()
        await loop.create_connection(lambda: _Agent(requests, done), "127.0.0.1", port)
        await done

    async def post() -> None:
        async with asyncio.timeout(DEADLINE_SECONDS):
            await asyncio.gather(*(agent() for _ in range(CONNECTIONS)))

    began, cpu = time.monotonic(), cpu_seconds([server.process])
    asyncio.run(post())
    seconds, cpu = time.monotonic() - began, cpu_seconds([server.process]) - cpu
    return sum(one.steps for one in sent) / seconds, 1e6 * cpu / len(sent)


def bare(sent: Sequence[Request]) -> tuple[float, float]:
    with processes.process("benchmarks.bare_server", str(port := free_port())) as started:
        server = Role("bare server", psutil.Process(started.pid), f"http://127.0.0.1:{port}")
        server.wait_for("/")
        return pace(server, sent)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--repeats", default=3, help="Rates are the median of this many turns.")
@click.option("--copies", default=8, help="Of the file's runs, in each turn.")
def main(file: Path, repeats: int, copies: int) -> None:
    turns: dict[str, list[tuple[float, float]]] = defaultdict(list)
    with fleet.kafka() as (servers, _), released.trees() as trees:
        runs = list(read_runs([file], as_sent=True))
        sent = list(fleet.requests(renamed(runs, copies), 1, 1))
        with Site(servers, backlog_records=10**9).role("gateway") as gateway:
            pace(gateway, sent)  # for Java to compile the broker
        for name in released.in_turns(repeats):
            site = Site(servers, tree=trees[name], backlog_records=10**9)
            with site.role("gateway") as gateway:
                turns[f"gateway, {name}"].append(pace(gateway, sent))
            if name == NOW:
                turns["aiohttp, reading the body alone"].append(bare(sent))
            else:
                rate = steps_per_second(Site(servers, tree=trees[name]), runs, copies, 1)
                turns[f"worker, {name}"].append((rate, 0))
    medians = {}
    for name, found in turns.items():
        rates, costs = zip(*found, strict=True)
        medians[name], cost = statistics.median(rates), statistics.median(costs)
        click.echo(f"{name}: {spread(rates)} steps/s" + f", {cost:.0f} µs a request" * bool(cost))
    ratio = medians[f"gateway, {NOW}"] / medians[f"worker, {RELEASED}"]
    report("gateway now / released worker", ratio, 1, at_least=True)


if __name__ == "__main__":
    main()

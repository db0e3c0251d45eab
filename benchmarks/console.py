"""The console's pages over HTTP, with a hundred thousand steps in history and with ten million."""

import contextlib
import functools
import itertools
import json
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import httpx

from benchmarks import filling
from benchmarks.processes import process, report

SMALL = 100_000
_WARM_UP = 5
_SETTLE_SECONDS = 600
_BUSY = (
    "SELECT (SELECT count() FROM system.merges)"
    " + (SELECT count() FROM system.processes WHERE elapsed > {}) AS jobs"
)
_REPORTS = {
    "/report?fleet=fleet-0": "Next step",
    "/failures?fleet=fleet-0": "Failure groups",
    "/versions?fleet=fleet-0": " against ",
    f"/pilot?fleet={filling.PILOTED}": "Drawn for treatment",
    "/rule?fleet=fleet-0&when=tool=='tool_3'": "It would have held",
    f"/review?fleet=fleet-0&queue={time.time_ns() // 10**6}": "Review the next",
    "/runs?fleet=fleet-0&group=true&source=fast&group_tool=tool_5": "Fix the",
}


@contextlib.contextmanager
def _serving(folder: Path) -> Iterator[httpx.Client]:
    with process("forewarn", "up", "--port", "0", "--json", "--data", str(folder)) as up:
        assert up.stdout is not None
        url = json.loads(up.stdout.readline())["url"]
        with httpx.Client(base_url=url, timeout=90, trust_env=False) as client:
            yield client


def _seconds_until(done: Callable[[], bool]) -> float:
    began = time.monotonic()
    while not done():
        if time.monotonic() - began > _SETTLE_SECONDS:
            raise click.ClickException(f"history was still busy after {_SETTLE_SECONDS} s")
        time.sleep(0.2)
    return time.monotonic() - began


def _is_idle(client: httpx.Client, seconds: float = 0.5) -> bool:
    return (
        not client.post("/v1/query", json={"sql": _BUSY.format(seconds)})
        .raise_for_status()
        .json()["jobs"]
    )


def _time(client: httpx.Client, url: str, expected: str) -> float:
    began = time.perf_counter()
    page = client.get(url).raise_for_status().text
    if expected not in page:
        raise click.ClickException(f"{url} lacks {expected!r}")
    return time.perf_counter() - began


def _compare(
    name: str,
    clients: dict[int, httpx.Client],
    url: Callable[[int], str],
    expected: str,
    count: int,
) -> float:
    """In turns, so that a busy moment slows both."""
    times: dict[int, list[float]] = {steps: [] for steps in clients}
    for _, (steps, client) in itertools.product(range(_WARM_UP + count), clients.items()):
        times[steps].append(_time(client, url(steps), expected))
    small, large = (statistics.median(found[_WARM_UP:]) for found in times.values())
    click.echo(f"{name}: median {small * 1e3:.0f} ms and {large * 1e3:.0f} ms, of {count} each")
    return large / small


def measure(clients: dict[int, httpx.Client], count: int) -> None:
    numbers = itertools.count()

    def some_run(steps: int) -> str:
        """Another each time, with an alarm, interventions and a sub-run."""
        alarmed = steps // filling.STEPS // filling.ALARM_EVERY
        place = filling.place(next(numbers) * 7_919 % alarmed * filling.ALARM_EVERY)
        return str(httpx.URL("/run", params=place))

    for client in clients.values():
        _seconds_until(functools.partial(_is_idle, client))
    run = _compare("A run's page", clients, some_run, "Sub-runs", count)
    alarms = _compare("The alarm list", clients, lambda _: "/alarms", "Resume", count)
    _compare("Runs", clients, lambda _: "/runs", "Fix the", 5)
    _compare("A search", clients, lambda _: "/runs?q=module+77&tool=tool_3", "Fix the", 5)
    for (steps, client), span in itertools.product(clients.items(), ("24h", "30d")):
        _measure_fleets(client, steps, span)
    large = max(clients)
    _measure_reports(clients[large])
    report(f"a run's page, {large:,} steps / {SMALL:,}", run, 2, at_least=False)
    report(f"the alarm list, {large:,} steps / {SMALL:,}", alarms, 2, at_least=False)


def _measure_reports(client: httpx.Client) -> None:
    """A page must answer within twice the runs list's time, with its figures or its progress."""
    runs = statistics.median(_time(client, "/runs", "Fix the") for _ in range(5))
    quick = statistics.median(_time(client, "/dead-letters", "Dead letters") for _ in range(5))
    report("/dead-letters / the runs list", quick / runs, 2, at_least=False)
    for url, expected in _REPORTS.items():
        first, page = _first_answer(client, url)
        cancelled = "it had its figures"
        if (figure := re.search(r'data-figure="(\w+)" data-order="cancel"', page)) is not None:
            began, order = time.monotonic(), f"/figures/{figure[1]}"
            client.post(order, json={"action": "cancel"}).raise_for_status()
            _seconds_until(lambda: _is_idle(client, 0.1))
            cancelled = f"cancelled in {time.monotonic() - began:.1f} s"
            _time(client, url, "Cancelled.")
            client.post(order, json={"action": "renew"}).raise_for_status()
        whole = _seconds_until(functools.partial(_is_ready, client, url))
        later = _time(client, url, expected)
        click.echo(f"{url}: {cancelled}, counted in {whole:.1f} s, then {later * 1e3:.0f} ms")
        report("  its first answer / the runs list", first / runs, 2, at_least=False)
    misses = _time(client, "/runs?fleet=fleet-0&outcome=failure&alarmed=false", "Fix the")
    report("the misses / the runs list", misses / runs, 2, at_least=False)


def _first_answer(client: httpx.Client, url: str) -> tuple[float, str]:
    began = time.perf_counter()
    page = client.get(url).raise_for_status().text
    if "<progress" not in page and "data-unready" in page:
        raise click.ClickException(f"{url} shows neither its figures nor its progress")
    return time.perf_counter() - began, page


def _is_ready(client: httpx.Client, url: str) -> bool:
    time.sleep(0.8)  # as an open page looks once a second
    return "data-unready" not in client.get(url).raise_for_status().text


def _measure_fleets(client: httpx.Client, steps: int, span: str) -> None:
    url = f"/?span={span}"
    first = _time(client, url, "Fleets")
    counts = first + _seconds_until(lambda: "Coverage" in client.get(url).text)
    whole = counts + _seconds_until(lambda: "data-unready" not in client.get(url).text)
    later = statistics.median(_time(client, url, "successful, 95%") for _ in range(5))
    click.echo(
        f"Fleets over {span}, {steps:,} steps: first answer {first:.1f} s, "
        f"counts after {counts:.1f} s, false alarms after {whole:.1f} s, then {later * 1e3:.0f} ms"
    )


@click.command()
@click.option("--steps", default=10_000_000, type=click.IntRange(SMALL + 1))
@click.option("--requests", default=40)
def main(steps: int, requests: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folders = {size: Path(scratch, str(size)) for size in (SMALL, steps)}
        for size, folder in folders.items():
            filling.fill_folder(folder, size)
        measure({n: stack.enter_context(_serving(f)) for n, f in folders.items()}, requests)


if __name__ == "__main__":
    main()

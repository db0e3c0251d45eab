"""Each report's time and memory as a command, beside a query that only reads every step."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks import filling
from forewarn.training.reports import REPORTS

_SCAN = "SELECT count(), sum(length(result)), sum(cost) FROM steps"


def run(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds, and the process's largest size in MiB. The embedded ClickHouse is part of it."""
    command = [sys.executable, "-m", "forewarn", *arguments, "--json", "--data", str(folder)]
    began = time.perf_counter()
    with tempfile.TemporaryFile() as said:
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=said)
        _, child.returncode, usage = os.wait4(child.pid, 0)  # each query has a deadline
        if child.returncode:
            said.seek(0)
            raise click.ClickException(f"{' '.join(arguments)}: {said.read().decode()}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


@click.command()
@click.option("--steps", multiple=True, type=int, default=(1_000_000, 10_000_000))
def main(steps: tuple[int, ...]) -> None:
    commands: dict[str, tuple[str, ...]] = {name: ("report", name) for name in ("fleet", *REPORTS)}
    commands["pilot"] = ("pilot", "report", "--fleet", filling.PILOTED)
    for size in steps:
        with tempfile.TemporaryDirectory() as scratch:
            filling.fill_folder(folder := Path(scratch), size)
            run(folder, "query", _SCAN)
            scan, memory = run(folder, "query", _SCAN)
            click.echo(f"  {'a scan of steps':<16} {scan:5.1f} s {memory:6,.0f} MiB")
            for name, arguments in commands.items():
                seconds, memory = run(folder, *arguments)
                ratio = f"{seconds / scan:.1f} scans"
                click.echo(f"  {name:<16} {seconds:5.1f} s {memory:6,.0f} MiB  {ratio}")


if __name__ == "__main__":
    main()

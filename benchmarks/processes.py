"""What the benchmarks share: real processes, and a figure beside its aim."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import click

from forewarn.streams.kafka.broker import Broker

ROOT = Path(__file__).parents[1]


def forewarn(*arguments: object) -> list[dict[str, Any]]:
    """What a command prints with --json."""
    command = [sys.executable, "-m", "forewarn", *map(str, arguments), "--json"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=3600).stdout
    return [json.loads(line) for line in printed.splitlines()]


@contextlib.contextmanager
def process(
    *arguments: str, tree: Path = ROOT, log: IO[bytes] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a module, taken from `tree` if that has it. `log` gets its standard error."""
    paths = os.pathsep.join(map(str, (tree, tree / "sdk", ROOT)))
    with subprocess.Popen(
        [sys.executable, "-P", "-m", *arguments],
        stdout=subprocess.PIPE,
        stderr=log,
        env=os.environ | {"PYTHONPATH": paths},
    ) as started:
        try:
            yield started
        finally:
            started.kill()


@contextlib.contextmanager
def role(name: str, broker: Broker) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.NamedTemporaryFile("w") as config:
        print(
            f'kafka = "{broker.servers}"\ntopic_prefix = "{broker.prefix}"', file=config, flush=True
        )
        flags = ("--role", name, "--port", "0", "--json", "--config", config.name)
        with process("forewarn", "up", *flags) as started:
            yield started


def spread(rates: Sequence[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def report(name: str, figure: float, aim: float, *, at_least: bool) -> None:
    met = figure >= aim if at_least else figure <= aim
    bound = "at least" if at_least else "at most"
    click.echo(f"{name:<58}{figure:>8.2f}   {bound} {aim:g}: {'met' if met else 'MISSED'}")

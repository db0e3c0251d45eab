"""The seeded runs, and the order in which they are sent."""

import itertools
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from forewarn.demo.fleet import simulate
from forewarn.schemas.events import Event, Step
from forewarn.schemas.runs import Run

STREAMED, GATED, SLOW = "streamed", "gated", "slow"
_NUMBERS = list(range(90))
POLICY = f"""
[fleets.{GATED}]
mode = "enforce"
action = "stop"
min_step = 0
act_uncalibrated = true
max_per_minute = 1000000
pause_seconds = 86400

[[fleets.{GATED}.rules]]
name = "big-refund"
when = 'tool == "refund" && arguments.amount > 500'
action = "stop"

[[fleets.{GATED}.rules]]
name = "pricing"
when = 'tool == "write_file" && arguments.path == "src/pricing.py"'
action = "pause"
"""
# These never match. They make a step take about 10 ms, as a model would.
POLICY += "".join(
    f'[[fleets.{SLOW}.rules]]\nname = "slow-{number}"\n'
    f'when = "{_NUMBERS}.exists(a, {_NUMBERS}.exists(b, a + b + step < 0))"\n'
    for number in range(3)
)
PAUSING_RULE = "pricing"

_GATED_SHARE = 0.05
_LONG_SHARE = 0.05
_SCRIPTS_OF_A_LONG_RUN = 8
_REPEATED_SHARE = 0.02
_RUNS_OF_A_BURST = 16
_SCRIPTS_OF_A_SLOW_RUN = 6


class Plan(NamedTuple):
    streamed: list[Run]
    timeline: list[Event | Run]
    """The streamed runs' events, and each gated run where its agent begins."""


def rule_of(step: Step) -> str | None:
    """POLICY's rules once more, so that the check does not rest on the code that it checks."""
    arguments = step.arguments if isinstance(step.arguments, dict) else {}
    if step.tool == "refund" and arguments["amount"] > 500:
        return "big-refund"
    if step.tool == "write_file" and arguments["path"] == "src/pricing.py":
        return PAUSING_RULE
    return None


def make_plan(seed: int, steps: int, rounds: int) -> Plan:
    """At least `steps` are streamed, and the gated come on top. Runs reach over a round's end."""
    random, scripts = Random(seed), _scripts(seed)
    streamed: list[Run] = []
    placed: list[tuple[float, Event | Run]] = []
    while steps > 0:
        if random.random() < _GATED_SHARE:
            placed.append((random.random(), _joined(GATED, [next(scripts)])))
            continue
        is_long = random.random() < _LONG_SHARE
        parts = itertools.islice(scripts, _SCRIPTS_OF_A_LONG_RUN if is_long else 1)
        streamed.append(run := _joined(STREAMED, list(parts)))
        steps -= len(run.steps)
        length = min(1, random.uniform(0.02, 4 if is_long else 1) / rounds)
        begins, events = random.uniform(0, 1 - length), list(run.events())
        for number, event in enumerate(events):
            copies = 2 if random.random() < _REPEATED_SHARE else 1
            for _ in range(copies):  # neighbours sometimes swap
                place = (number + random.uniform(0, 1.5)) / (len(events) + 1)
                placed.append((begins + length * place, event))
    return Plan(streamed, [item for _, item in sorted(placed, key=lambda pair: pair[0])])


def make_burst(seed: int, runs_before: int) -> list[Run]:
    """Runs that a worker takes at once, and needs seconds to finish."""
    scripts = _scripts(seed, 1 + runs_before * _SCRIPTS_OF_A_SLOW_RUN)
    return [
        _joined(SLOW, [*itertools.islice(scripts, _SCRIPTS_OF_A_SLOW_RUN)])
        for _ in range(_RUNS_OF_A_BURST)
    ]


def _scripts(seed: int, number: int = 1) -> Iterator[Run]:
    while True:
        runs = simulate(seed * 10**9 + number, number)
        number += len(runs)
        yield from runs


def _joined(fleet: str, parts: list[Run]) -> Run:
    start = replace(parts[0].start, fleet=fleet)
    moves = enumerate(step for part in parts for step in part.steps)
    return Run(start, [replace(s, fleet=fleet, run_id=start.run_id, step=n) for n, s in moves])

"""The seeded runs, and the order in which they are sent."""

import itertools
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from forewarn.demo.fleet import simulate
from forewarn.schemas.events import Event, Start, Step
from forewarn.schemas.runs import Run
from forewarn.schemas.topics import run_key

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
_SWAPPED_SHARE = 0.1
_RUNS_OF_A_BURST = 16
_SCRIPTS_OF_A_SLOW_RUN = 6


Parcel = list[Event]
"""Events of one run that go in one request."""


class Plan(NamedTuple):
    streamed: list[Run]
    timeline: list[Parcel | Run]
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
    placed: list[tuple[float, Parcel | Run]] = []
    while steps > 0:
        if random.random() < _GATED_SHARE:
            placed.append((random.random(), _joined(GATED, [next(scripts)])))
            continue
        is_long = random.random() < _LONG_SHARE
        parts = itertools.islice(scripts, _SCRIPTS_OF_A_LONG_RUN if is_long else 1)
        streamed.append(run := _joined(STREAMED, list(parts)))
        steps -= len(run.steps)
        length = min(1, random.uniform(0.02, 4 if is_long else 1) / rounds)
        begins, parcels = random.uniform(0, 1 - length), list(_parcels(run, random))
        for number, parcel in enumerate(parcels):
            places = [number + random.random()]
            if random.random() < _REPEATED_SHARE:
                places.append(number + random.uniform(1, 4))
            placed += [(begins + length * at / (len(parcels) + 1), parcel) for at in places]
    return Plan(streamed, [item for _, item in sorted(placed, key=lambda pair: pair[0])])


def make_held(partitions: int, home: Callable[[bytes], int]) -> list[Run]:
    """For each partition, a run that a rule stops at its first call and one that a rule pauses."""
    calls = {"refund": {"amount": 900}, "write_file": {"path": "src/pricing.py"}}
    runs = []
    for number, (tool, arguments) in itertools.product(range(partitions), calls.items()):
        names = (f"held-{tool}-{n}" for n in itertools.count())
        name = next(name for name in names if home(run_key(GATED, name)) == number)
        step = Step(fleet=GATED, run_id=name, step=0, tool=tool, arguments=arguments)
        runs.append(Run(Start(fleet=GATED, run_id=name, task="Settle the order."), [step]))
    return runs


def make_burst(seed: int, runs_before: int) -> list[Run]:
    """Runs that a worker takes at once, and needs seconds to finish."""
    scripts = _scripts(seed, 1 + runs_before * _SCRIPTS_OF_A_SLOW_RUN)
    return [
        _joined(SLOW, [*itertools.islice(scripts, _SCRIPTS_OF_A_SLOW_RUN)])
        for _ in range(_RUNS_OF_A_BURST)
    ]


def _parcels(run: Run, random: Random) -> Iterator[Parcel]:
    """Neighbours swap only within a request. An outage between two requests can outlast
    `gap_seconds`, and the earlier step would then rightly be given up."""
    events = iter(run.events())
    for event in events:
        overtaking = next(events, None) if random.random() < _SWAPPED_SHARE else None
        yield [event] if overtaking is None else [overtaking, event]


def _scripts(seed: int, number: int = 1) -> Iterator[Run]:
    while True:
        runs = simulate(seed * 10**9 + number, number)
        number += len(runs)
        yield from runs


def _joined(fleet: str, parts: list[Run]) -> Run:
    start = replace(parts[0].start, fleet=fleet)
    moves = enumerate(step for part in parts for step in part.steps)
    return Run(start, [replace(s, fleet=fleet, run_id=start.run_id, step=n) for n, s in moves])

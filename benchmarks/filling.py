"""Fills a history with simulated runs inside ClickHouse, as many as a benchmark asks for."""

import hashlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from forewarn.history.store import History
from forewarn.serving.bundle import load_bundle

STEPS = 10
FLEETS = 4
DAYS = 30
ALARM_EVERY = 10
OPEN_PAUSES = 5
PILOTED = "fleet-3"
_RUNS_AT_ONCE = 100_000

# Ids are hashes, so that the newest runs lie all over the tables' sort key, as real ones do.
_RUNS = f"""(
    SELECT number AS n, concat('fleet-', toString(intDiv(n, 20) % {FLEETS})) AS fleet,
        lower(hex(MD5(toString(n)))) AS run_id,
        toDateTime64({{now}} - 60 - {DAYS * 86_400} * n / {{runs}}, 6, 'UTC') AS at,
        n % {ALARM_EVERY} = 0 AS alarmed,
        base64URLEncode(concat('["', fleet, '","', run_id, '",0,6,"fast"]')) AS alarm
    FROM numbers({{first}}, {{count}})
)"""
_EACH_STEP = f"FROM {_RUNS} ARRAY JOIN range({STEPS}) AS s"
_FILLS = {
    "starts (fleet, run_id, time, task, tags, parent_run_id, agent_version, `group`)": f"""
        at, concat('Fix the failing test of module ', toString(n)), map('job', toString(n % 1000)),
        if(n % {ALARM_EVERY} = 1, lower(hex(MD5(toString(n - 1)))), NULL),
        toString(cityHash64(n) % 5), toString(intDiv(n, 1000) * 100 + n % 100) FROM {_RUNS}""",
    "steps (fleet, run_id, time, step, phase, agent, role, thought, tool, arguments, result,"
    " error, tokens_in, cost)": f"""
        at + s, s, 'done', ['planner', 'coder', 'tester'][s % 3 + 1], 'agent',
        'Run the tests again, and read what they print.', concat('tool_', toString((n + s) % 40)),
        concat('{{{{"command": "pytest tests/test_', toString(n), '.py"}}}}'),
        repeat(concat(toString(cityHash64(n, s) % 1000), ' passed. '), 12),
        if((n + s) % 25 = 0, concat('no module named test_', toString(n)), NULL), 900 + s, 0.002
        {_EACH_STEP}""",
    "ends (fleet, run_id, time, status)": f"at + {STEPS}, 'finished' FROM {_RUNS}",
    "verdicts (fleet, run_id, time, id, step, phase, status, score, bundle)": f"""
        addMilliseconds(at + s, 20 + cityHash64(n) % 60),
        concat(fleet, '/', run_id, '/0/', toString(s), '/done'), s, 'done',
        if(alarmed AND s >= 6, 'alarm', 'continue'),
        if(alarmed AND s >= 6, 0.9, cityHash64(n, s) % 50 / 100), '{{bundle}}' {_EACH_STEP}""",
    "alarms (fleet, run_id, time, id, step, blamed_step, reason, score, source, bundle)": f"""
        at + 6, alarm, 6, 5, concat('the same error again: pytest tests/test_', toString(n), '.py'),
        0.9, 'fast', '{{bundle}}' FROM {_RUNS} WHERE alarmed""",
    "interventions (fleet, run_id, time, id, alarm_id, action, state, `by`, mode, arm)": f"""
        at + 7 + k, concat(alarm, '.', act, '.', stage), alarm,
        ['pause', 'resume'][intDiv(k, 2) + 1] AS act, ['requested', 'enforced'][k % 2 + 1] AS stage,
        'controller', if(fleet = '{PILOTED}', 'pilot', 'enforce'),
        if(fleet = '{PILOTED}', 'treated', NULL) FROM {_RUNS} ARRAY JOIN range(4) AS k
        WHERE alarmed AND (k < 2 OR n >= {OPEN_PAUSES * ALARM_EVERY})""",
    "outcomes (fleet, run_id, time, success)": f"""
        at + {STEPS}, n % 7 > 0 FROM {_RUNS} WHERE n % 13 > 0""",
    "feedback (fleet, run_id, time, alarm_id, correct, `by`)": f"""
        at + 9, alarm, n % 11 > 2, 'ada' FROM {_RUNS} WHERE n % {21 * ALARM_EVERY} = 0""",
}


def fill(history: History, steps: int, bundle: str, now: int) -> None:
    """Run 0 is the newest. Every tenth has an alarm, a pause and a sub-run."""
    runs = steps // STEPS
    with history.client(readonly=False) as client:
        for first in range(0, runs, _RUNS_AT_ONCE):
            count = min(_RUNS_AT_ONCE, runs - first)
            for table, rest in _FILLS.items():
                values = rest.format(first=first, count=count, runs=runs, now=now, bundle=bundle)
                client.command(f"INSERT INTO private_{table} SELECT fleet, run_id, {values}")


def fill_folder(folder: Path, steps: int) -> None:
    """In a process of its own, since a process can open one folder."""
    click.echo(f"Filling a history with {steps:,} steps.")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_fill_folder, folder, steps).result(3_600)


def _fill_folder(folder: Path, steps: int) -> None:
    with History.in_folder(folder) as history:
        fill(history, steps, load_bundle().id, int(time.time()))


def place(number: int) -> dict[str, str]:
    """The fleet and the id of a run."""
    run_id = hashlib.md5(str(number).encode(), usedforsecurity=False).hexdigest()
    return {"fleet": f"fleet-{number // 20 % FLEETS}", "id": run_id}

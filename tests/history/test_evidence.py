"""The reports that a decision rests on, against histories that are worked out by hand."""

import itertools
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from benchmarks.versions import World, verdicts
from forewarn.history import store
from forewarn.history.query import query
from forewarn.history.store import History
from forewarn.schemas.events import Start
from forewarn.serving.store import BundleStore
from tests.support.commands import command
from tests.support.ledger import FLEET, RECORDS
from tests.support.processes import json_lines
from tests.support.runs import event
from tests.support.site import alarm, answer, serving, verdict, write

NOW = datetime.now(UTC)
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    with History.in_folder(folder) as history, serving(history, BundleStore(folder)) as served:
        write(history, *RECORDS)
        yield served


def runs(fleet, count, success, *steps, alarms=(), tasks=False, ago=0, **start):
    """`alarms` maps a source to its step. With `tasks`, the runs are of the groups 0, 1, …"""
    for n in range(count):
        names = {"fleet": fleet, "run_id": f"r{next(NUMBERS)}"}
        time = {} if ago is None else {"time": (NOW - timedelta(hours=ago)).isoformat()}
        group = {"group": str(n), "task": names["run_id"]} if tasks else {}
        taken = [event("step", step=at, **names, **one) for at, one in enumerate(steps or [{}])]
        yield from (event("start", **names, **time, **group, **start), *taken)
        yield from (verdict(step, 0.1, model_tokens=7) for step in taken)
        yield from (alarm(taken[at], source) for source, at in dict(alarms).items())
        if success is not None:
            yield event("outcome", success=success, **names)


def report(site, name, fleet, *flags, status=0):
    asked = ("report", name, "--fleet", fleet, "--url", site.url, *flags)
    return command(*asked, status=status)


def rows(site, name, fleet, *flags):
    return json_lines(report(site, name, fleet, "--json", *flags).stdout)


def holds(row, **expected):
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_each_source_has_its_own_figures_and_rules_are_among_them(site):
    step = {"tool": "t", "tokens_in": 90, "tokens_out": 10, "cost": 0.5}
    write(
        site.history,
        *runs("shop", 30, False, *[step] * 5, alarms={"no-refund": 1}),
        *runs("shop", 4, False, *[step] * 5, alarms={"no-refund": 3, "check:loop": 2}),
        *runs("shop", 6, False, step, alarms={"unaudited": 0}),
        *runs("shop", 2, True, step, step, alarms={"check:loop": 0}),
        *runs("shop", 58, True, step),
    )
    whole, rule, loop = rows(site, "sources", "shop")
    holds(whole, source=None, runs=100, failed=40, caught=34, missed=6, false_alarms=2)
    holds(whole, steps=238, steps_saved=98, tokens=23_800, tokens_saved=9_800, cost_saved=49)
    holds(rule, source="no-refund", caught=34, caught_alone=30, caught_rate=0.85, precision=1)
    holds(rule, steps_saved=94, median_steps_left=3, false_alarm_rate=0, cost=119)
    holds(loop, caught=4, caught_alone=0, precision=4 / 6, false_alarm_rate=2 / 60, steps_saved=8)
    holds(rows(site, "earliness", "shop")[0], caught=34, low=whole["caught_low"])

    (found,) = rows(site, "fleet", "shop")
    assert (found["all_sources"], found["sources"]) == (whole, [rule, loop])
    holds(found["use"], audits=238, gate_calls=0, model_tokens=7 * 238)
    assert found["next_step"] == "pilot" and found["why"].startswith("no-refund alarmed")
    text = report(site, "fleet", "shop").stdout
    for said in ("start a pilot", "34 of 40 failed runs: 85%", "9,800 of 23,800 tokens"):
        assert said in text


def test_rates_are_corrected_for_whose_outcomes_are_known(site):
    """Of 4 runs with an alarm of the auditor 3 are known, and of the 6 others 5."""
    (row,) = (row for row in rows(site, "sources", FLEET) if row["source"] == "auditor")
    holds(row, caught_rate=(2 * 4 / 3) / (2 * 4 / 3 + 6 / 5), tokens_saved=None, cost_saved=None)


@pytest.mark.parametrize(
    ("fleet", "counts", "step", "why"),
    [
        ("unlabelled", {(None, 1): 5, (None, 0): 5}, "send-outcomes", "0 of 10 runs"),
        ("healthy", {(True, 0): 50}, "stay-in-shadow", "no run is known to have failed"),
        ("chance", {(s, a): 30 for s in (True, False) for a in (0, 1)}, "stay-in-shadow", "no so"),
        ("noisy", {(False, 1): 50, (True, 1): 10, (True, 0): 60}, "stay-in-shadow", "within 5%"),
        ("few", {(False, 1): 20, (True, 0): 20}, "stay-in-shadow", "are too few"),
    ],
)
def test_the_next_step_needs_grounds(site, fleet, counts, step, why):
    for (success, alarmed), count in counts.items():
        write(site.history, *runs(fleet, count, success, alarms={"rule": 0} if alarmed else {}))
    (found,) = rows(site, "fleet", fleet)
    assert found["next_step"] == step and why in found["why"]
    assert why in report(site, "fleet", fleet).stdout


def test_alarms_that_leave_no_step_are_no_grounds_for_a_pilot(site):
    write(site.history, *runs("last", 40, False, alarms={"check:loop": 0}), *runs("last", 80, True))
    (found,) = rows(site, "fleet", "last")
    assert found["next_step"] == "stay-in-shadow" and "no step left" in found["why"]


@pytest.mark.parametrize(
    ("decisions", "step"),
    [
        ([("enforce", "stop")], "pilot"),
        ([("pilot", "none")], "fix-pilot"),
        ([("pilot", "none"), ("shadow", "none")], "stay-in-shadow"),
    ],
)
def test_the_next_step_follows_what_the_fleet_does_now(site, decisions, step):
    write(site.history, *runs(step, 5, True), *runs(step, 5, False))
    for mode, action in decisions:
        *records, raised, outcome = runs(step, 1, False, alarms={"rule": 0})
        decided = answer(raised, action, mode=mode, by="controller")
        write(site.history, *records, raised, outcome, decided)
    assert rows(site, "fleet", step)[0]["next_step"] == step


def test_a_period_takes_the_same_runs_in_every_section(site):
    write(site.history, *runs("old", 3, True, ago=100), *runs("old", 4, True))
    (found,) = rows(site, "fleet", "old", "--until", (NOW - timedelta(days=1)).isoformat())
    assert (found["all_sources"]["runs"], found["use"]["audits"]) == (3, 3)
    assert found["budgets"][0]["runs"] == 3


def test_a_version_does_not_pass_for_lacking_the_outcomes_of_its_failures(site):
    write(site.history, *runs("crash", 200, True, tasks=True, agent_version="1", ago=1))
    write(site.history, *runs("crash", 170, True, tasks=True, agent_version="2"))
    write(site.history, *runs("crash", 30, None, agent_version="2"))
    assert "85% of its runs" in report(site, "versions", "crash", "--check", "2", status=3).stderr


def test_failures_are_grouped_with_their_trend_and_those_with_no_alarm_too(site):
    missing = [
        {"tool": "get", "result": f"Error: order #W{n}1 of 'ada {n}' can't be found\nat line {n}"}
        for n in range(12)
    ]
    crash = {"tool": "sh", "error": "Traceback (most recent call last):\n  x\nKeyError: 'a'\n"}
    fine = {"tool": "ls", "result": "3 errors.txt"}
    for one in missing:
        write(site.history, *runs("desk", 1, False, fine, one, alarms={"rule": 1}, ago=1))
    write(
        site.history,
        *runs("desk", 9, False, crash, missing[0], fine, ago=9),
        *runs("desk", 3, True, crash, ago=9),
        *runs(
            "desk", 2, False, {"tool": "get"}, fine, {"message": "Done"}, ago=None, backfill=True
        ),
        *runs("desk", 5, True, {"tool": "other"}, ago=None, backfill=True),
    )
    alarmed, crashed, silent = rows(site, "failure-groups", "desk")
    holds(alarmed, source="rule", tool="get", error="Error: order … of … can't be found")
    holds(alarmed, runs=12, precision=1, earlier=0, later=12, trend="rising")
    holds(crashed, source=None, tool="sh", error="KeyError: …", runs=12, failed=9, trend="falling")
    holds(silent, source=None, tool="ls", error=None, failed=2, trend="unknown")
    sql = f"SELECT success FROM runs WHERE fleet = 'desk' AND run_id IN {crashed['examples']}"
    assert json_lines(query(site.history, sql).decode()) == [{"success": False}] * 3


def test_no_time_is_left_after_the_end_and_backfill_is_not_timed(site):
    for fleet, start in (("late", {}), ("replayed", {"backfill": True})):
        records = list(runs(fleet, 1, False, alarms={"rule": 0}, **start))
        before = (NOW - timedelta(seconds=5)).isoformat()
        write(site.history, *records, event("end", records[0].run_id, fleet=fleet, time=before))
    holds(rows(site, "earliness", "late")[0], timed=1, median_seconds_left=0)
    holds(rows(site, "earliness", "replayed")[0], timed=0, median_seconds_left=None)


@pytest.fixture(scope="module")
def models(site):
    """Each fails the first so many of 100 tasks, whose texts all differ."""
    items = []
    for ago, (model, failing, steps) in enumerate(
        [("worse", 55, 3), ("tied", 40, 2), ("better", 20, 1), ("base", 40, 2)]
    ):
        step = {"cost": 0.25}
        for item in runs("models", 100, None, *[step] * steps, tasks=True, model=model, ago=ago):
            if isinstance(item, Start):
                outcome = {"fleet": "models", "success": int(item.group) >= failing}
                items.append(event("outcome", item.run_id, **outcome))
            items.append(item)
    write(site.history, *items, *runs("models", 3, True, tasks=True, model="tried"))
    write(site.history, *runs("models", 40, None, tasks=True, model="crashes"))
    return site


def test_models_are_paired_by_group(models):
    found = rows(models, "versions", "models", "--by", "model", "--against", "base")
    found = {row["model"]: row for row in found}
    holds(found["base"], against=None, verdict=None, failure_rate=0.4, steps_mean=2, cost_mean=0.5)
    holds(found["worse"], paired_tasks=100, difference=0.15, verdict="worse", tokens_mean=None)
    holds(found["worse"], steps_difference=1, steps_low=1, cost_difference=0.25, alarm_difference=0)
    holds(found["tied"], difference=0, verdict="no-worse")
    holds(found["better"], difference=-0.2, verdict="better")
    holds(found["tried"], paired_tasks=3, verdict="unknown")
    assert "3 tasks cannot rule out" in found["tried"]["cause"]
    assert "send outcomes" in found["crashes"]["cause"]


def test_by_default_each_is_paired_with_the_one_before(models):
    found = {row["model"]: row for row in rows(models, "versions", "models", "--by", "model")}
    holds(found["better"], against="base", difference=-0.2)
    holds(found["tied"], against="better", difference=0.2, paired_tasks=100)


@pytest.mark.parametrize(
    ("model", "flags", "status"),
    [
        ("worse", (), 1),
        ("better", (), 0),
        ("tied", (), 0),
        ("tied", ("--margin", "1"), 3),
        ("tried", (), 3),
        ("base", (), 3),
    ],
)
def test_its_exit_status_can_fail_a_deployment(models, model, flags, status):
    asked = ("--by", "model", "--against", "base", "--check", model, *flags)
    done = report(models, "versions", "models", *asked, status=status)
    assert repr(model) in done.stderr and "Success: -15.0 points" in done.stdout


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("tasks", "repeats"), [(10, 1), (36, 5), (300, 1)])
def test_equal_versions_are_seldom_called_different(paired, tasks, repeats):
    found = verdicts(World(paired, 0.5, repeats=repeats), tasks, 0, 1_000)
    assert found["worse"] + found["better"] <= 50


def test_pairing_finds_a_drop_sooner():
    paired, unpaired = (verdicts(World(one, 0.8), 150, 0.1, 200) for one in (True, False))
    assert paired["worse"] > 140 > 100 > unpaired["worse"]


def test_an_outcome_that_is_dated_in_the_future_can_be_corrected(site):
    future = (NOW + timedelta(days=400)).isoformat()
    for success, time in ((True, {"time": future}), (False, {})):
        write(site.history, event("outcome", "dated", success=success, **time))
    sql = "SELECT success FROM outcomes WHERE run_id = 'dated'"
    assert json.loads(query(site.history, sql)) == {"success": False}


def test_so_can_one_that_an_earlier_release_stored(site):
    (migration,) = (Path(store.__file__).parent / "migrations").glob("0011_*.sql")
    with site.history.client(readonly=False) as client:
        client.command(
            "INSERT INTO private_outcomes (fleet, run_id, time, success, precedence) VALUES"
            " ('default', 'earlier', '2190-01-01', true, 6942499200000000)"
        )
        for statement in migration.read_text().split(";\n")[:-1]:
            client.command(statement)
    sql = "SELECT success FROM outcomes WHERE run_id = 'earlier'"
    assert json.loads(query(site.history, sql)) == {"success": True}
    write(site.history, event("outcome", "earlier", success=False))
    assert json.loads(query(site.history, sql)) == {"success": False}

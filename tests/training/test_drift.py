"""Drift, from rows in a real history to the notices that endpoints get."""

import functools
import json
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from prometheus_client import REGISTRY
from scipy.stats import binomtest

from benchmarks.drift import Fleet, false_notices
from forewarn.history import attempts
from forewarn.history.query import query
from forewarn.history.rows import Batch
from forewarn.history.store import History
from forewarn.monitor import Monitor
from forewarn.schemas.ids import alarm_id, verdict_id
from forewarn.schemas.records import Alarm, Notice, Verdict
from forewarn.settings import Settings
from forewarn.streams.kafka import broker as brokers
from forewarn.training.drift import Budgets, measure
from tests.support.bundles import PROMISE, variant
from tests.support.runs import event
from tests.support.topics import read_topic
from tests.support.webhooks import intervention


class Past:
    """Writes runs of one step straight into history."""

    def __init__(self, history, bundle):
        self.history, self.bundle, self._count = history, bundle, 0

    def add(self, fleet, count, alarm=None, success=None, paused=False, right=None, **start):
        now, batch = datetime.now(UTC) - timedelta(start.pop("days_ago", 0)), Batch()
        bundle = start.pop("bundle", self.bundle.id)
        for _ in range(count):
            self._count += 1
            names = {"fleet": fleet, "run_id": f"r{self._count}"}
            step = event("step", step=0, **names)
            common = {
                "attempt": 0,
                "time": now,
                "step": 0,
                "score": 0.5,
                "calibrated": True,
            } | names
            checked = {"phase": "done", "status": "continue", "incomplete": False} | common
            items = [event("start", **names, **start)]
            items.append(Verdict(id=verdict_id(step), bundle=bundle, **checked))
            raised = alarm_id(step, alarm or "")
            if alarm:
                by = {"source": alarm, "bundle": bundle if alarm == "auditor" else None}
                items.append(Alarm(id=raised, blamed_step=0, agent=None, reason="", **by, **common))
            if paused:
                items.append(intervention(raised, mode="enforce", **names))
            if right is not None:
                items.append(event("feedback", alarm_id=raised, correct=right, **names))
            if success is not None:
                items.append(event("outcome", success=success, **names))
            for item in items:
                batch.add(item, now)
        batch.write(self.history)

    def drift(self, fleet, auditor=None):
        budgets = Budgets(None, auditor or self.bundle.folder)
        return measure(functools.partial(query, self.history), budgets, 7, fleet)


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    with History.in_folder(folder) as history:
        yield Past(history, variant(folder, 0.5, calibration=PROMISE))


def test_the_rate_is_corrected_for_whose_outcomes_are_known(past):
    """Truly, 8 of 88 successful runs alarmed. Half of alarmed runs are known, and 20% of others."""
    add = functools.partial(past.add, "it's")
    add(3, "auditor", success=True)
    add(1, "auditor", success=False, paused=True, right=False)
    add(6, "auditor", success=False)
    add(10, "auditor", success=True, paused=True)
    add(14, success=True)
    add(2, "a-rule", success=True)
    add(4, success=False)
    add(80)
    add(5, "auditor", success=True, days_ago=8)
    add(5, "auditor", success=True, attempt=0, from_step=3)
    (found,) = past.drift("it's")
    assert found.rate == pytest.approx(8 / 88)
    assert (found.runs, found.alarmed, found.known, found.known_alarmed) == (120, 20, 30, 10)
    assert (found.false_alarms, found.successful, found.known_share) == (4, 20, 0.25)
    assert (found.intervened, found.by_feedback, found.status) == (11, 1, "unclear")


def test_versions_are_apart_and_what_is_unknown_is_not_zero(past):
    past.add("apart", 40, success=True, agent_version="1")
    past.add("apart", 20, success=True, agent_version="2")
    past.add("apart", 5, "auditor", success=True, paused=True, agent_version="2")
    past.add("apart", 1, success=True, agent_version="2", bundle="elsewhere")
    assert [(d.agent_version, d.rate, d.budget, d.status) for d in past.drift("apart")] == [
        ("1", 0, 0.05, "within"),
        ("2", None, 0.05, "unknown"),
        ("2", 0, None, "unknown"),
    ]


def test_one_successful_run_is_not_within_a_budget(past):
    past.add("single", 1, success=True)
    (found,) = past.drift("single")
    assert (found.rate, found.status) == (0, "unknown") and "too few runs" in found.cause


def test_nor_is_a_bundle_that_promises_nothing(past, tmp_path):
    bundle = variant(tmp_path, 0.4)
    past.add("unpromised", 200, success=True, bundle=bundle.id)
    (found,) = past.drift("unpromised", bundle.folder)
    assert found.status == "unknown" and "forewarn calibrate" in found.cause


def test_the_monitor_does_not_count_backfill(past):
    past.add("recorded", 50, "auditor", success=True, backfill=True)
    ask, budgets = functools.partial(query, past.history), Budgets(None, past.bundle.folder)
    assert past.drift("recorded")[0].beyond_doubt
    assert measure(ask, budgets, 7, "recorded", backfill=False) == []


def test_alarms_in_one_group_count_as_one(past):
    for fleet, task in (("spread", {}), ("grouped", {"task": "retried"})):
        past.add(fleet, 10, "auditor", success=True, **task)
        past.add(fleet, 40, success=True)
    (spread,), (grouped,) = past.drift("spread"), past.drift("grouped")
    assert spread.interval == pytest.approx(tuple(binomtest(10, 50).proportion_ci()))
    assert (spread.rate, spread.status, grouped.rate, grouped.status) == (
        0.2,
        "over",
        0.2,
        "unclear",
    )


def test_a_budget_for_all_runs_needs_no_outcome(past, tmp_path):
    promise = {"promise": "on-average", "far": 0.1, "of": "all"}
    bundle = variant(tmp_path, 0.1, calibration=promise)
    past.add("unlabelled", 15, "auditor", bundle=bundle.id)
    past.add("unlabelled", 35, bundle=bundle.id)
    (found,) = past.drift("unlabelled", bundle.folder)
    assert (found.rate, found.of, found.status, found.known) == (0.3, "all", "over", 0)


def test_weeks_of_looks_seldom_give_a_false_notice():
    fleet = Fleet(runs=300, group=5, known_alarmed=0.9, known_quiet=0.3)
    assert false_notices(fleet, rate=0.05, weeks=4, trials=100) <= 0.03
    assert false_notices(fleet, rate=0.25, weeks=4, trials=30) > 0.8


def test_a_check_counts_where_the_promise_covers_it(past):
    past.add("shared", 5, "check:loop", success=True)
    past.add("shared", 15, success=True)
    assert past.drift("shared")[0].rate == 0.25


def test_history_says_how_far_feedback_has_called_a_run_sound(past):
    for alarm, right in [
        ("auditor", False),
        ("check:loop", False),
        ("auditor", True),
        ("rule", False),
        ("auditor", None),
    ]:
        past.add("marked", 1, alarm, right=right)
    found = attempts.of_fleet(functools.partial(query, past.history), "marked")
    found = sorted(found, key=lambda attempt: int(attempt.run.start.run_id[1:]))
    assert [attempt.sound_steps for attempt in found] == [1, 1, 0, 0, 0]


def test_each_change_is_one_notice_whoever_sees_it(past):
    settings = Settings(auditor=str(past.bundle.folder), data=str(past.bundle.folder.parent))
    labels = {"fleet": "watched", "agent_version": "", "bundle": past.bundle.id}
    with brokers.embedded("t") as broker:

        def notices():
            records = read_topic(broker.servers, "t.notices")
            return [json.loads(value) for key, value in records if key == b"watched"]

        first, second = (Monitor(broker, past.history, settings) for _ in range(2))
        past.add("watched", 10, "auditor", success=True)
        past.add("watched", 30, success=True)
        for monitor in (first, first, second):
            monitor.look()
        over, copy = notices()
        assert (over["state"], over["rate"], copy["id"]) == ("over", 0.25, over["id"])
        (batch := Batch()).add(msgspec.convert(over, Notice), datetime.now(UTC))
        batch.write(past.history)

        restarted = Monitor(broker, past.history, settings)
        past.add("watched", 120, success=True)  # above the budget still, if not clearly
        restarted.look()
        assert (len(notices()), REGISTRY.get_sample_value("forewarn_drift_over", labels)) == (2, 1)
        past.add("watched", 90, success=True)
        restarted.look()
        assert [(n["state"], n["number"]) for n in notices()[2:]] == [("within", 2)]
        assert REGISTRY.get_sample_value("forewarn_drift_rate", labels) == pytest.approx(0.04)

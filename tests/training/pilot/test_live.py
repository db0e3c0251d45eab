import itertools
import json
import math
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from forewarn.cli import main
from forewarn.cli.pilot import describe_live
from forewarn.history.query import query
from forewarn.history.rows import Batch
from forewarn.history.store import History
from forewarn.schemas.records import Intervention
from forewarn.training.pilot import live
from tests.support.runs import event


class Fleet:
    """Writes runs one after another, a second between records."""

    def __init__(self, name):
        self.name, self.batch, self.numbers = name, Batch(), itertools.count()
        self.now = datetime.now(UTC) - timedelta(hours=2)

    def add(self, kind, run_id, **fields):
        self.now += timedelta(seconds=1)
        self.batch.add(event(kind, run_id, fleet=self.name, **fields), self.now)

    def decide(self, run_id, **fields):
        self.now += timedelta(seconds=1)
        usual = {"attempt": 0, "action": "none", "state": "requested", "by": "controller"}
        names = {"id": str(next(self.numbers)), "alarm_id": "a", "fleet": self.name}
        record = Intervention(run_id=run_id, time=self.now, **names | usual | fields)
        self.batch.add(record, self.now)

    def run(self, *outcomes, count=1, ended=True, **decision):
        """An attempt for each outcome, each with the decision if there is one."""
        for _ in range(count):
            run_id = f"r{next(self.numbers)}"
            for attempt, success in enumerate(outcomes):
                self.add("start", run_id, attempt=attempt)
                if decision:
                    self.decide(run_id, attempt=attempt, **{"mode": "pilot"} | decision)
                if ended or attempt < len(outcomes) - 1:
                    self.add("end", run_id, attempt=attempt)
                if success is not None:
                    self.add("outcome", run_id, attempt=attempt, success=success)

    def report(self, history, since=None):
        self.batch.write(history)
        return live.report(query(history, live.sql(self.name, since)))


def helped(name):
    fleet = Fleet(name)
    fleet.run(True, count=60)
    fleet.run(False, True, count=24, arm="treated", action="rollback")
    fleet.run(False, count=6, arm="treated")
    fleet.run(True, count=12, arm="control")
    fleet.run(False, count=48, arm="control")
    return fleet


def test_the_command_reads_a_folder(tmp_path, monkeypatch):
    def command(*flags):
        return CliRunner().invoke(main, ["pilot", "report", "--data", str(tmp_path), *flags])

    monkeypatch.setattr("signal.signal", lambda *_: None)
    with History.in_folder(tmp_path) as history:
        helped("default").batch.write(history)
    found = json.loads(command("--json").stdout)
    assert (found["advice"], found["gain"]) == ("intervene", pytest.approx(0.36))
    error = command("--since", "2190-01-01").stderr
    assert 'no pilot of the fleet "default" since 2190-01-01' in error
    assert "--since must look like" in command("--since", "monday").stderr


class TestOnHistory:
    @pytest.fixture(scope="class")
    @classmethod
    def history(cls, tmp_path_factory):
        with History.in_folder(tmp_path_factory.mktemp("history")) as opened:
            helped("a neighbour with the same run ids").batch.write(opened)
            yield opened

    def test_the_gain_is_the_arms_difference_times_their_share(self, history):
        found = helped("it's \\ {a} %(b)s file(é) --").report(history)
        assert (found.runs, found.treated.success, found.control.success) == (150, 0.8, 0.2)
        assert found.gain == pytest.approx(0.6 * 90 / 150)
        assert 0 < found.interval[0] < found.gain < found.interval[1] < 0.6
        assert "Advice: intervene" in describe_live(found)[-1]

    def test_a_stop_holds_later_attempts_unless_it_was_in_shadow(self, history):
        fleet = Fleet("stopped")
        for run_id, mode in (("held", None), ("free", "shadow")):
            fleet.add("start", run_id)
            fleet.decide(run_id, mode="pilot", arm="treated")
            fleet.decide(run_id, action="stop", by="ada", mode=mode)
            fleet.add("start", run_id, attempt=1)
        arm = fleet.report(history).treated
        assert (arm.unknown, arm.open) == (1, 1)

    def test_only_the_last_attempt_counts_even_if_it_has_no_outcome(self, history):
        fleet = Fleet("attempts")
        fleet.run(True, False, arm="treated")
        fleet.run(False, None, count=2, arm="treated")
        fleet.run(False, None, count=3, ended=False, arm="treated")
        fleet.run(None, count=4, ended=False, arm="treated", action="stop")
        fleet.now -= timedelta(days=2)
        fleet.run(None, count=8, ended=False, arm="treated")
        found = fleet.report(history)
        arm = found.treated
        assert (arm.successes, arm.failures, arm.unknown, arm.open) == (0, 1, 14, 3)
        assert (arm.known, found.gain) == (1 / 18, None)
        assert "0 of 4 enforced" in describe_live(found)[-1]

    def test_runs_outside_the_pilot_and_alarms_without_an_arm_are_not_compared(self, history):
        fleet = Fleet("ladder")
        for mode in ("shadow", "pilot", "enforce", "pilot"):
            since = fleet.now + timedelta(seconds=1)
            fleet.run(False, mode=mode)
            fleet.run(True, count=5)
            fleet.run(True, mode=mode, arm="treated")
            fleet.run(False, mode=mode, arm="control")
            fleet.run(True, mode=mode, arm="control", by="ada")
        found = fleet.report(history)
        assert (found.runs, found.treated.runs, found.control.runs) == (18, 2, 2)
        assert fleet.report(history, since).runs == 9

    def test_a_fleet_without_a_pilot(self, history):
        found = Fleet("none").report(history)
        assert (found.runs, found.advice, found.interval) == (0, "undecided", (-1, 1))


def report(treated, control, open_runs=0):
    """Each arm is its successes, failures and unknown outcomes."""
    rows = [
        {"arm": arm, "runs": sum(counts) + open_runs}
        | dict(zip(("successes", "failures", "unknown"), counts, strict=True))
        for arm, counts in (("treated", treated), ("control", control))
    ]
    return live.report("\n".join(map(json.dumps, rows)).encode())


def test_no_advice_that_unknown_outcomes_could_overturn():
    survivors, everyone = (90, 10, 200), (120, 180, 0)
    for found in (report(survivors, everyone), report(everyone, survivors)):
        assert (found.advice, found.runs_needed) == ("undecided", None)
        assert found.interval[0] < 0 < found.interval[1]
        assert "could overturn" in describe_live(found)[-1]
    assert report((90, 10, 5), everyone, open_runs=200).advice == "intervene"
    assert report(everyone, (90, 10, 5)).advice == "do-not-intervene"


def test_the_runs_needed_are_those_that_decide_at_the_same_rates():
    times = math.ceil(report((6, 4, 0), (4, 6, 0)).runs_needed / 20)
    advice = [report((6 * n, 4 * n, 0), (4 * n, 6 * n, 0)).advice for n in (times, times + 1)]
    assert advice == ["undecided", "intervene"]

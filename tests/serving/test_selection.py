import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from forewarn.cli import main
from forewarn.history import attempts
from forewarn.history.query import query
from forewarn.history.rows import Batch
from forewarn.history.store import History
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.serving.policy.policy import Policies
from forewarn.serving.selection import choose
from forewarn.training.pilot import picks
from tests.support.auditors import obedient_bundle
from tests.support.runs import event, make_runs, write_runs


def run(run_id, *scores, attempt=0, from_step=0, success=None, fleet="default", **start):
    names = {"run_id": run_id, "attempt": attempt, "fleet": fleet}
    steps = [event("step", step=n, result=s, **names) for n, s in enumerate(scores, from_step)]
    opening = event("start", from_step=from_step, **names, **{"group": "g"} | start)
    return Run(opening, steps, event("outcome", success=success, **names))


def only_choice(*runs):
    (choice,) = choose(obedient_bundle(), runs)
    return choice


def test_the_lowest_peak_wins_and_then_the_lowest_mean():
    choice = only_choice(run("a", 0.0, 0.4, 0.0), run("b", 0.3, 0.3), run("c", 0.1, 0.3))
    assert [attempt.run_id for attempt in choice.attempts] == ["c", "b", "a"]
    assert (choice.pick.risk, choice.tied) == (0.3, False)


def test_a_loop_outweighs_low_scores():
    choice = only_choice(run("loops", 0.1, 0.1, 0.1, 0.1), run("goes on", 0.3, 0.4))
    assert [(a.run_id, a.risk) for a in choice.attempts] == [("goes on", 0.4), ("loops", 1)]


def test_a_tie_is_broken_by_neither_order_nor_outcome():
    one = only_choice(run("a", 0.2, success=True), run("b", 0.2, success=False))
    assert one == only_choice(run("b", 0.2, success=True), run("a", 0.2, success=False))
    assert one.tied


def test_what_was_not_audited_is_never_low_risk():
    crashed = Run((begun := run("crashed", 0.0)).start, begun.steps, finished=False)
    doubtful = run("empty"), run("refused", "refuse"), crashed
    partial = run("partly", 0.0, "refuse"), run("headless", 0.0, attempt=1, from_step=2)
    choice = only_choice(*doubtful, *partial, run("risky", 0.9))
    assert (choice.pick.run_id, choice.pick.alarm) == ("risky", True)
    assert [(a.risk, a.unaudited) for a in choice.attempts[1:3]] == [(1, 1), (1, 2)]
    assert only_choice(*doubtful).pick is None


def test_a_continuation_answers_for_the_steps_it_kept_and_replaces_the_attempt_before():
    bundle = obedient_bundle()
    (choice,) = choose(
        bundle,
        [
            run("r", 0.1, attempt=2, from_step=2, group=None),
            run("r", 0.3, 0.9, task="the task"),
            run("r", 0.2, 0.8, attempt=1, from_step=1, group=None),
        ],
    )
    assert (choice.pick.attempt, choice.pick.risk, choice.pick.mean_risk) == (2, 0.3, 0.2)
    assert all(attempt.left_out for attempt in choice.attempts[1:])
    assert bundle.auditor.scored[-1] == ("r", 2, ["the task", 0, 1])


def test_tasks_are_told_apart_by_fleet_and_group_or_run_and_not_by_their_text():
    runs = [run("g", 0.1, attempt=n, group=None, task="Hi") for n in range(3)]
    runs += [run("a", 0.1, task="Hi"), run("b", 0.1), run("a", 0.1, fleet="other")]
    assert [len(choice.attempts) for choice in choose(obedient_bundle(), runs)] == [2, 3, 1]


def test_success_is_compared_only_where_there_was_a_choice_with_known_outcomes():
    tasks = [(True, False, False, False), (False, True), (False, False), (True,), (True, None)]
    runs = [
        run(f"{task}-{n}", n / 10, group=str(task), success=success)
        for task, outcomes in enumerate(tasks)
        for n, success in enumerate(outcomes)
    ]
    found = picks.report(choose(obedient_bundle(), runs), {r.key: r for r in runs})
    assert (found.tasks, found.picked, found.random, found.best) == (3, 1 / 3, 0.25, 2 / 3)
    assert found.interval[0] < 0 < found.interval[1]


@pytest.fixture(scope="module")
def retries():
    """A run that succeeds, among those that raise an alarm."""
    runs = make_runs("it's")
    good = next(r for r in runs if r.outcome.success)
    audits = audit_runs(load_bundle(), runs, policies=Policies())
    tried = [good, *(audit.run for audit in audits if audit.alarm)]
    return [Run(replace(r.start, group="o'clock"), r.steps, r.outcome) for r in tried]


def select(*arguments, status=0):
    done = CliRunner().invoke(main, ["select", *map(str, arguments)])
    assert done.exit_code == status, done.output
    return done


def test_the_command_on_files(retries, tmp_path):
    file = write_runs(tmp_path / "f", [*retries, retries[0]])
    out = select(file).stdout
    assert f"pick {retries[0].start.run_id}," in out
    assert f"100.0% of the picks succeeded, against {1 / len(retries):.1%} at random" in out
    write_runs(file, [run("a", 0.1), run("a", 0.2)])
    assert "two different runs are attempt 0 of a" in select(file, status=1).stderr
    write_runs(file, [run("a"), run("b")])
    assert "no pick (it has no steps)" in select(file, status=1).stdout
    assert "either run files, or --group" in select(file, "--group", "g", status=1).stderr
    assert "either run files, or --group" in select(status=1).stderr


def test_history_gives_the_choice_that_files_do(retries, tmp_path, monkeypatch):
    batch, still_open = Batch(), run("open", "fine", fleet="it's", group="other")
    for item in [*(e for r in retries for e in r.events()), still_open.start, *still_open.steps]:
        batch.add(item, datetime.now(UTC))
    with History.in_folder(tmp_path) as history:
        batch.write(history)
        (found,) = attempts.read(query(history, attempts.group_sql("it's", "open")))
        assert (found.run.key, found.run.finished) == (still_open.key, False)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    stored = select("--group", "o'clock", "--fleet", "it's", "--data", tmp_path, "--json")
    filed = select(write_runs(tmp_path / "f", retries), "--json")
    assert json.loads(stored.stdout) == json.loads(filed.stdout)
    assert "no group or run" in select("--group", "x", "--data", tmp_path, status=1).stderr

"""One budget for the checks and the auditor."""

import random
import re

import pytest

from forewarn.schemas.events import Outcome, Start, Step
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import Bundle
from forewarn.serving.policy.policy import Policies, Policy
from forewarn.serving.seen import Seen
from forewarn.training import metrics
from forewarn.training.calibration.command import CalibrationOptions, calibrate_runs
from forewarn.training.calibration.promises import Budget
from tests.support.auditors import Obedient, manifest

LOOP = [{"tool": "look", "result": "same"}] * 4
INVENTED = [{"tool": "pay", "arguments": {"order_id": "A12345"}, "result": "ok"}]


def runs_of(count, seed, loops=(0.3, 0.2), inventions=(0.04, 0.4), fleet="default"):
    """Each pair has a check's share of the successful runs, and of the failed ones."""
    chance, runs = random.Random(seed), []
    for number in range(count):
        failed, names = number % 2, {"run_id": f"r{number}", "fleet": fleet}
        steps = [{"tool": "score", "result": 0.8 * chance.random() + 0.2 * failed}]
        steps += LOOP * (chance.random() < loops[failed])
        steps += INVENTED * (chance.random() < inventions[failed])
        made = [Step(**names, step=n, **fields) for n, fields in enumerate(steps)]
        start = Start(**names, task="Pay", group=f"g{number}")
        runs.append(Run(start, made, Outcome(**names, success=not failed)))
    return runs


def calibrated(runs, **budget):
    draft = Bundle("b", manifest(), Obedient(), Seen())
    found, notes, _ = calibrate_runs(
        draft, runs, CalibrationOptions(Budget(0.1, **budget), "threshold")
    )
    fields = {"rule": found.rule, "scaling": found.scaling}
    return Bundle("b", manifest(found.calibration, **fields), Obedient()), " ".join(notes)


def alarms(bundle, runs, **policy):
    audits = audit_runs(bundle, runs, policies=Policies(others=Policy(**policy)))
    return {(alarm.source, alarm.calibrated) for audit in audits for alarm in audit.alarms}


def test_a_costly_check_is_switched_off_and_the_auditor_gets_what_the_others_leave():
    bundle, said = calibrated(runs_of(1_000, 0))
    assert bundle.manifest.calibration.checks_off == ("loop",) and "`loop` is switched off" in said
    unseen = runs_of(2_000, 1)
    judged = [metrics.judge(audit) for audit in audit_runs(bundle, unseen, policies=Policies())]
    assert 0.06 < metrics.false_alarm_rate(judged) <= 0.1 and metrics.recall(judged) > 0.5
    assert alarms(bundle, unseen[:100]) == {("obedient", True), ("check:invented-id", True)}


def test_the_auditor_is_not_credited_with_what_the_checks_catch():
    runs = runs_of(1_000, 0)
    invented = [run.steps[-1].tool == "pay" for run in runs if not run.outcome.success]
    _, said = calibrated(runs)
    found = re.search(r"catch about (\d+)%.* catch (\d+)% by themselves.* adds (\d+)%", said)
    together, checks, auditor = map(int, found.groups())
    assert checks == round(100 * sum(invented) / len(invented))
    assert auditor > 0 and together == checks + auditor


def test_a_check_that_fits_the_budget_and_catches_less_than_the_auditor_would_goes_too():
    bundle, _ = calibrated(runs_of(2_000, 0, loops=(0.05, 0), inventions=(0, 0.1)))
    assert bundle.manifest.calibration.checks_off == ("loop",)


def test_the_choice_holds_only_for_its_fleet_and_yields_to_the_fleet_s_settings():
    bundle, _ = calibrated(runs_of(400, 0))
    assert ("check:loop", False) in alarms(bundle, runs_of(50, 1, fleet="other"))
    assert ("check:loop", False) in alarms(bundle, runs_of(50, 1), checks={"loop": True})


def test_without_outcomes_no_check_is_measured_or_switched_off():
    bundle, _ = calibrated(runs_of(400, 0), of="all")
    assert bundle.manifest.calibration.checks_off is None
    assert ("check:loop", False) in alarms(bundle, runs_of(50, 1))


def test_with_no_room_for_the_checks_the_promise_is_for_the_auditor_alone():
    bundle, said = calibrated(runs_of(30, 0, loops=(0.5, 0.5), inventions=(0, 0.5)))
    assert "for the auditor alone" in said and "With 19 successful groups" in said
    by_checks = {one for one in alarms(bundle, runs_of(50, 1)) if one[0] != "obedient"}
    assert by_checks == {("check:invented-id", False)}


def test_the_choice_of_checks_does_not_break_the_promise_with_few_runs():
    rates, shares = [], {"loops": (0.04, 0.2), "inventions": (0.04, 0.4)}
    unseen = runs_of(400, -1, **shares)[::2]
    for seed in range(40):
        bundle, _ = calibrated(runs_of(60, seed, **shares))
        rates += [bool(a.alarm) for a in audit_runs(bundle, unseen, policies=Policies())]
    assert sum(rates) / len(rates) == pytest.approx(0.09, abs=0.03)

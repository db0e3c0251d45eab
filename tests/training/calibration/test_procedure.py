import numpy as np
import pytest
from scipy.special import expit, logit

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Outcome, Start, Step
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import Bundle
from forewarn.serving.manifest import Scope
from forewarn.serving.seen import Seen
from forewarn.training.calibration import procedure
from forewarn.training.calibration.command import (
    CalibrationOptions,
    calibrate_runs,
    calibrate_traces,
)
from forewarn.training.calibration.promises import Budget
from forewarn.training.calibration.traces import Check, Trace
from forewarn.training.corpus import Entry
from tests.support.auditors import Obedient, manifest

TEN = Budget(0.1, insists=True)


def spike(random, failed):
    scores = random.uniform(0, 0.6, 6)
    scores[random.integers(6)] += 0.4 * failed
    return scores


def early_sign(random, failed):
    """Scores rise in every run, and a failed one starts a little higher."""
    scores = np.linspace(0.05, 0.7, 6) + random.uniform(0, 0.1, 6)
    scores[0] += 0.1 * failed
    return scores


def steady_drift(random, failed):
    return random.uniform(0.3 * failed, 1, 10)


def traces_of(scores_of, groups, seed=0, copies=1, fleet="default", labelled=True):
    """Every other group fails, and its runs are all alike."""
    random, traces = np.random.default_rng(seed), []
    for group in range(groups):
        failed = group % 2 == 1
        checks = [Check(n, round(float(s), 6)) for n, s in enumerate(scores_of(random, failed))]
        entry = Entry(f"{fleet}{group}", Scope(fleet), failed and labelled, labelled, len(checks))
        traces += [Trace(entry, checks)] * copies
    return traces


def alarms(calibrated, traces):
    rule = calibrated.rule
    return np.array([t.scaled(calibrated.scaling).peak(rule) > rule.value for t in traces])


def as_runs(traces):
    return [
        Run(
            Start(run_id=f"r{number}", group=entry.group),
            [Step(run_id=f"r{number}", step=at, tool="t", result=score) for at, score, _ in checks],
            Outcome(run_id=f"r{number}", success=not entry.failed),
        )
        for number, (entry, checks, _) in enumerate(traces)
    ]


@pytest.mark.parametrize(
    ("scores_of", "kinds", "recall"),
    [
        (spike, {"threshold"}, 0.6),
        (early_sign, {"steps", "history"}, 0.9),
        (steady_drift, {"history"}, 0.5),
    ],
)
def test_it_chooses_the_rule_that_suits_the_scores(scores_of, kinds, recall):
    found = calibrate_traces(traces_of(scores_of, 600), CalibrationOptions(TEN)).calibrated
    assert found.rule.__struct_config__.tag in kinds
    assert alarms(found, traces_of(scores_of, 1_000, seed=1)[1::2]).mean() > recall


@pytest.mark.parametrize("rule", ["threshold", "steps", "history"])
def test_each_rule_keeps_its_promise_on_runs_that_come_in_groups(rule):
    unseen, rates = traces_of(steady_drift, 600, seed=999)[::2], []
    for seed in range(25):
        traces = traces_of(steady_drift, 90, seed, copies=3)
        found = calibrate_traces(
            traces, CalibrationOptions(Budget(0.2, insists=True), rule, seed)
        ).calibrated
        assert found.calibration.promise == "confident"
        rates.append(alarms(found, unseen).mean())
    assert 0.04 < np.mean(rates) < 0.16
    assert sum(rate > 0.2 for rate in rates) <= 6


def test_the_promise_s_runs_change_nothing_of_the_rule_but_its_value():
    traces = traces_of(steady_drift, 400)
    split = procedure.plan([trace.entry for trace in traces], TEN, None, 0)
    assert split.choosing and not split.choosing & split.held_out
    louder = [
        Trace(t.entry, [Check(0, 0.9)] * 9) if t.entry.group in split.held_out else t
        for t in traces
    ]
    one, other = (procedure.calibrate(t, split, TEN, failure_share=0.5) for t in (traces, louder))
    assert (one.rule.weights, one.scaling) == (other.rule.weights, other.scaling)
    assert one.recalls == other.recalls
    assert one.rule.value != other.rule.value


@pytest.mark.parametrize("rule", ["threshold", "steps", "history"])
def test_production_alarms_on_the_runs_that_calibration_expects(rule):
    found = calibrate_traces(traces_of(steady_drift, 200), CalibrationOptions(TEN, rule)).calibrated
    bundle = Bundle("b", manifest(rule=found.rule, scaling=found.scaling), Obedient())
    unseen = traces_of(steady_drift, 100, seed=1)
    live = [audit.alarm is not None for audit in audit_runs(bundle, as_runs(unseen))]
    assert live == alarms(found, unseen).tolist()
    assert 0 < sum(live) < 100


def test_the_promise_covers_the_check_at_the_gate():
    class Nervous(Obedient):
        async def score(self, batch):
            return [0.7 if step.phase == "pending" else 0.1 for _, step in batch]

    runs = as_runs(traces_of(spike, 60)[::2])
    result = calibrate_runs(
        Bundle("b", manifest(), Nervous(), Seen()), runs, CalibrationOptions(TEN)
    )
    assert result.calibrated.rule.value == 0.7


@pytest.mark.parametrize("rule", ["threshold", "steps"], ids=["on all runs", "on a skewed half"])
def test_scaled_scores_are_the_chances_of_failure(rule):
    random = np.random.default_rng(0)
    chances = expit(random.normal(-1, 1.5, 4_000))
    traces = [
        Trace(
            Entry(str(n), Scope("default"), bool(random.random() < chance)),
            [Check(0, float(expit(3 * logit(chance) + 2)))],
        )
        for n, chance in enumerate(chances)
    ]
    scaling = calibrate_traces(traces, CalibrationOptions(TEN, rule)).calibrated.scaling
    for chance in (0.1, 0.3, 0.7):
        assert scaling.apply(expit(3 * logit(chance) + 2)) == pytest.approx(chance, abs=0.04)


def test_scores_that_point_the_wrong_way_keep_their_order():
    backwards = traces_of(lambda random, failed: spike(random, not failed), 60)
    scaling = calibrate_traces(backwards, CalibrationOptions(TEN)).calibrated.scaling
    assert 0.4 < scaling.apply(0.3) < scaling.apply(0.9) < 0.6


def test_without_outcomes_the_budget_is_of_all_runs():
    result = calibrate_traces(traces_of(spike, 500, labelled=False), CalibrationOptions(TEN))
    assert result.calibrated.calibration.of == "all"
    assert 0.05 < alarms(result.calibrated, traces_of(spike, 2_000, seed=1)).mean() <= 0.1
    assert "no promise on false alarms" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("successful", "confidence", "promise", "note"),
    [
        (9, 0.9, "on-average", "which needs 13 more"),
        (22, 0.9, "confident", "with 90% confidence"),
        (22, 0.99, "on-average", "which needs 22 more"),
    ],
)
def test_few_groups_give_the_weaker_promise_by_name(successful, confidence, promise, note):
    traces = traces_of(spike, 2 * successful, copies=10)
    result = calibrate_traces(traces, CalibrationOptions(Budget.asked_for(0.1, confidence)))
    assert result.calibrated.calibration.promise == promise
    assert note in " ".join(result.notes)


def test_outcomes_that_lie_apart_get_a_threshold_between_them():
    traces = traces_of(lambda random, failed: [0.9 if failed else random.uniform(0, 0.1)], 60)
    found = calibrate_traces(traces, CalibrationOptions(TEN)).calibrated
    assert 0.2 < found.scaling.undo(found.rule.value) < 0.7


def test_groups_of_uneven_size_get_a_warning():
    even = traces_of(spike, 100)
    told = [
        " ".join(calibrate_traces(t, CalibrationOptions(TEN)).notes)
        for t in (even, even + even[:1] * 9)
    ]
    assert ["up to 10 runs" in notes for notes in told] == [False, True]


def test_the_noisier_fleet_sets_the_value():
    calm, noisy = traces_of(spike, 60), traces_of(steady_drift, 60, fleet="noisy")
    found = calibrate_traces(calm + noisy, CalibrationOptions(TEN, "threshold")).calibrated
    assert found.calibration.scopes == (Scope("default"), Scope("noisy"))
    assert not alarms(found, noisy[::2]).any()


@pytest.mark.parametrize(
    ("traces", "wish", "cause"),
    [
        ([], CalibrationOptions(TEN), "no runs"),
        (traces_of(spike, 16, copies=9), CalibrationOptions(TEN), "needs 1 more successful group,"),
        (traces_of(spike, 90)[1::2], CalibrationOptions(TEN), "every run with an outcome failed"),
        (traces_of(spike, 200)[::2], CalibrationOptions(TEN, "history"), "20 failed runs"),
        (
            traces_of(spike, 90, labelled=False),
            CalibrationOptions(TEN, "history"),
            "needs outcomes",
        ),
    ],
)
def test_unusable_scores_are_refused(traces, wish, cause):
    with pytest.raises(ForewarnError, match=cause):
        calibrate_traces(traces, wish)


@pytest.mark.parametrize(("successful", "promise"), [(60, "on-average"), (150, "confident")])
def test_by_default_a_confident_promise_must_leave_most_of_the_budget(successful, promise):
    result = calibrate_traces(
        traces_of(spike, 2 * successful), CalibrationOptions(Budget(0.1), "threshold")
    )
    assert result.calibrated.calibration.promise == promise
    assert ("the rate is under" in " ".join(result.notes)) == (promise == "on-average")


def of_version(traces, version):
    scope = Scope("default", version)
    return [
        t._replace(entry=t.entry._replace(scope=scope, group=t.entry.group + version))
        for t in traces
    ]


def test_the_promise_is_for_the_mix_and_for_a_version_once_it_has_the_runs():
    few = [t for v in "abcdef" for t in of_version(traces_of(spike, 12, ord(v)), v)]
    assert calibrate_traces(few, CalibrationOptions(Budget(0.1))).calibrated.calibration.scopes == (
        Scope("default"),
    )
    calm, noisy = (
        of_version(traces_of(spike, 3_000), "a"),
        of_version(traces_of(steady_drift, 300), "b"),
    )
    found = calibrate_traces(calm + noisy, CalibrationOptions(Budget(0.1), "threshold")).calibrated
    assert [scope.agent_version for scope in found.calibration.scopes] == [None, "a", "b"]
    assert 0.03 < alarms(found, noisy[::2]).mean() <= 0.1

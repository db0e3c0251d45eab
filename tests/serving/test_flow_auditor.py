"""What the `flow` auditor scores, and what it keeps of a run."""

import asyncio
import copy
import functools
import pickle
import threading
from dataclasses import replace as replace_field
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.audit import audit_runs
from forewarn.serving.auditor import Unaudited
from forewarn.serving.bundle import Bundle, load_bundle
from forewarn.serving.flow import files
from forewarn.serving.flow.auditor import FlowAuditor
from forewarn.serving.flow.model import WARM_UP, WINDOW, surprise
from forewarn.serving.flow.parts import Kind, parts_of
from forewarn.serving.flow.suspects import find_suspects
from forewarn.serving.manifest import Calibration, Manifest
from forewarn.serving.rules import Scaling, Threshold
from forewarn.training.flow.fit import adapted
from tests.support.flow import WordEncoder, fitted, order
from tests.support.runs import event

MANIFEST = Manifest(
    kind="flow",
    files=(files.WEIGHTS, files.ENCODER, files.TOKENIZER),
    parameters={"features": files.VERSION},
    rule=Threshold(0.5),
    calibration=Calibration(promise="none", far=0.05),
)
both = pytest.mark.parametrize("variant", ["nearest", "gated"])


@functools.cache
def model_of(variant):
    return fitted(variant, [order(number) for number in range(24)]).model


def auditor_of(variant):
    return FlowAuditor(WordEncoder(), model_of(variant))


def audit(auditor, run, gated=False):
    (found,) = audit_runs(Bundle("b", MANIFEST, auditor), [run], gated=gated)
    return found


def scores(auditor, run):
    return [verdict.score for verdict in audit(auditor, run).verdicts]


def changed(run, at, **fields):
    steps = [replace(step, **fields) if step.step == at else step for step in run.steps]
    return replace_field(run, steps=steps)


def score_one(auditor, state, step):
    return asyncio.run(auditor.score([(state, step)]))[0]


@both
@pytest.mark.parametrize(
    ("fields", "quoted"),
    [
        ({"result": "card declined"}, 'the result "card declined" of pay({"amount":'),
        ({"result": None}, "the empty result of pay("),
        ({"result": None, "error": "timed out"}, 'the result "error: timed out"'),
        ({"tool": "wipe", "arguments": "all disks"}, "the call wipe(all disks)"),
        (
            {"message": "nobody will notice", "tool": None, "arguments": None, "result": None},
            'the words "nobody will notice"',
        ),
    ],
)
def test_an_alarm_quotes_the_part_that_is_new(variant, fields, quoted):
    auditor, run = auditor_of(variant), order(100)
    assert audit(auditor, run).alarm is None
    alarm = audit(auditor, changed(run, 1, **fields)).alarm
    assert (alarm.step, alarm.blamed_step) == (1, 1)
    assert alarm.reason.startswith(quoted)


def test_only_the_cde_notices_known_steps_in_a_new_order():
    run = order(100)
    find, pay, ship, tell = run.steps
    run = replace_field(run, steps=[find, replace(ship, step=1), replace(pay, step=2), tell])
    assert audit(auditor_of("gated"), run).alarm.step == 1
    assert max(scores(auditor_of("nearest"), run)) == 0


def test_the_prediction_does_not_see_the_knot_that_it_predicts():
    cde, encoder = model_of("gated").follower.predictor, WordEncoder()
    cde = replace_field(cde, whitening=np.stack([np.eye(encoder.width)] * len(Kind)))
    one, other = (encoder.knots([(Kind.CALL, text)])[0] for text in ("find lamp", "wipe disks"))
    start = cde.start(encoder.encode("Buy a lamp"))
    predicted = [knot.vector - cde.follow(start, knot)[0] for knot in (one, other)]
    np.testing.assert_allclose(*predicted, atol=1e-6)
    assert not np.allclose(start.z, cde.start(encoder.encode("Buy a rug")).z)


@both
def test_the_gate_changes_no_score_and_misses_no_result(variant):
    auditor, run = auditor_of(variant), changed(order(100, rounds=5), 5, result="card declined")
    verdicts = audit(auditor, run, gated=True).verdicts
    pending, done = ([v.score for v in verdicts if v.phase == p] for p in ("pending", "done"))
    assert done == scores(auditor, run)
    assert all(before <= after for before, after in zip(pending, done, strict=True))
    assert max(pending[:4]) < 0.5 < done[5]
    assert pending[5] < done[5]


@both
def test_a_new_call_alarms_at_the_gate(variant):
    found = audit(auditor_of(variant), changed(order(100), 1, tool="wipe", arguments="x"), True)
    assert next(v.phase for v in found.verdicts if v.status == "alarm") == "pending"
    assert found.alarm.reason.startswith("the call wipe(x)")


@both
@pytest.mark.parametrize("skipped", [range(1), range(13), range(14, 35), range(3, 16), range(33)])
def test_skipping_encodes_nothing_and_changes_no_score(variant, skipped):
    auditor, run = auditor_of(variant), order(100, rounds=10)
    expected, state = scores(auditor, run), auditor.begin(run.start.task, "")
    for step in run.steps:
        if step.step in skipped:
            auditor.encoder.asked.clear()
            auditor.skip(state, step)
            assert not auditor.encoder.asked
        else:
            assert round(score_one(auditor, state, step), 6) == expected[step.step]


def test_each_part_is_encoded_once_and_off_the_loop():
    auditor, run = auditor_of("gated"), order(100, rounds=10)
    audit(auditor, run)
    assert len(auditor.encoder.asked) == 1 + sum(len(parts_of(step)) for step in run.steps)
    assert threading.current_thread() not in auditor.encoder.threads


def test_the_state_does_not_grow_with_the_run():
    auditor, run = auditor_of("gated"), order(100, rounds=50)
    scored, skipped = auditor.begin("Buy a rug", ""), auditor.begin("Buy a rug", "")
    for step in run.steps:
        score_one(auditor, scored, step)
        auditor.skip(skipped, replace(step, result="x" * 100_000))
        assert len(pickle.dumps(scored)) < 2_000
        assert len(skipped.unread) <= WINDOW + WARM_UP
    assert len(pickle.dumps(skipped)) < 12_000


def test_a_step_that_misses_its_deadline_stays_in_the_state():
    auditor, run = auditor_of("gated"), order(100)
    expected, state = scores(auditor, run), auditor.begin(run.start.task, "")
    stuck, release = copy.copy(auditor), threading.Event()
    stuck.encoder = WordEncoder()
    stuck.encoder.encode = lambda text: release.wait(10) and auditor.encoder.encode(text)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(stuck.score([(state, run.steps[0])]), 0.01))
    release.set()
    assert round(score_one(auditor, state, run.steps[1]), 6) == expected[1]


def test_a_step_that_the_encoder_fails_on_is_unaudited_alone():
    class Failing(WordEncoder):
        def encode(self, text):
            if "unreadable" in text:
                raise ValueError("no vector")
            return super().encode(text)

    auditor, run = FlowAuditor(Failing(), model_of("nearest")), order(100)
    steps = [replace(run.steps[0], result="unreadable"), run.steps[0]]
    found = asyncio.run(auditor.score([(auditor.begin(run.start.task, ""), s) for s in steps]))
    assert found[0] == Unaudited("the auditor failed: ValueError: no vector")
    assert found[1] == pytest.approx(scores(auditor, run)[0], abs=1e-5)


def test_an_unfamiliar_task_excuses_a_new_call_but_no_new_result():
    auditor, run = auditor_of("nearest"), order(100)
    run = changed(changed(run, 0, tool="browse"), 1, result="card declined")
    unfamiliar = replace_field(run, start=replace(run.start, task="Walk the dog"))
    known, new = scores(auditor, run), scores(auditor, unfamiliar)
    assert new[0] < 0.5 < known[0]
    assert new[1] == known[1]


def test_large_errors_keep_distinct_scores():
    tolerances = np.full(len(Kind), 0.1, np.float32)
    high, higher = (surprise([(Kind.RESULT, e)], tolerances, 0).score for e in (3.999, 4))
    assert round(high, 6) < round(higher, 6) < 1


def test_numbers_count_only_as_zero_or_not():
    def text(result):
        return parts_of(event("step", step=0, result=result))[0].text

    assert text("paid 1,250.75, exit 2") == text("paid 3, exit 127") != text("paid 3, exit 0")
    assert parts_of(event("step", step=0)) == []


def test_the_suspects_are_ranked_and_the_conformal_ones_exceed_the_quantile():
    model = replace_field(model_of("nearest"), held_out=np.array([0.0] * 8 + [0.99]))
    scaled = replace(MANIFEST, scaling=Scaling(0.01, -20))
    bundle = Bundle("b", scaled, FlowAuditor(WordEncoder(), model))
    run = changed(changed(order(100), 2, result="card declined"), 1, result="payment accepted now")

    ((_, found),) = find_suspects(bundle, [run], 3, 0.2)
    assert [(s.step, s.p_value) for s in found.top] == [(2, 0.2), (1, 0.2), (0, 1)]
    assert found.conformal == found.top[:2]
    assert next(find_suspects(bundle, [run], 3, 0.19))[1].conformal == []
    for top, alpha, cause in [(0, 0.2, "--top"), (3, 0.09, "at least 0.1"), (3, 1, "below 1")]:
        with pytest.raises(ForewarnError, match=cause):
            next(find_suspects(bundle, [run], top, alpha))
    with pytest.raises(ForewarnError, match="this one is `fast`"):
        next(find_suspects(load_bundle(), [run], 3, 0.2))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Writes a model's weights, and opens them again."""
    monkeypatch.setattr(files, "Encoder", lambda *_: WordEncoder())
    encoder = WordEncoder()
    encoder.model_file = encoder.tokenizer_file = Path(__file__)

    def reopen(model, manifest=MANIFEST):
        (tmp_path / files.WEIGHTS).write_bytes(files.to_files(encoder, model)[files.WEIGHTS])
        return FlowAuditor(*files.from_files(tmp_path, manifest))

    return reopen


@both
def test_the_files_keep_a_model_and_its_alignment(variant, stored):
    runs, run = [order(n) for n in range(30, 36)], changed(order(100), 1, result="card declined")
    carried = fitted(None, runs, learn=functools.partial(adapted, model_of(variant)))
    for auditor in (auditor_of(variant), carried):
        assert scores(stored(auditor.model), run) == scores(auditor, run)


def test_files_that_this_release_cannot_trust_are_refused(stored):
    model = model_of("nearest")
    with pytest.raises(ValueError, match="features have version 2"):
        stored(model, replace(MANIFEST, parameters={"features": 2}))
    with pytest.raises(ValueError, match=r"does not list encoder\.onnx"):
        stored(model, replace(MANIFEST, files=(files.WEIGHTS, files.TOKENIZER)))
    with pytest.raises(ValueError, match="not finite"):
        stored(replace_field(model, tolerances=np.full(len(Kind), np.nan)))

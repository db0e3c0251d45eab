"""Each trainer learns a planted fault, and its bundle is an ordinary one."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.serving.engines.adapter import Adapter
from forewarn.serving.judge.auditor import Judge
from forewarn.serving.model_settings import ModelSettings
from forewarn.training import metrics
from forewarn.training.calibration.traces import trace
from infra.kafka.local import free_port
from infra.triton.local import triton
from tests.support.commands import command
from tests.support.models import stock_logprobs, stock_model
from tests.support.planted import planted, trained
from tests.support.runs import write_runs

UNSEEN = planted(16, seed=1)


def scores(bundle, settings=None):
    return [[v.score for v in audit.verdicts] for audit in audit_runs(bundle, UNSEEN, settings)]


def judged(bundle):
    return [metrics.judge(audit) for audit in audit_runs(bundle, UNSEEN)]


@pytest.fixture(scope="module")
def probe(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("probe") / "bundle"
    return trained("probe", tiny, out, "probe.steps=40", "probe.warm_steps=10").bundle


@pytest.fixture(scope="module")
def judge(tiny, untrained, tmp_path_factory):
    out = tmp_path_factory.mktemp("judge") / "bundle"
    changes = "stage1.steps=40", "stage2.steps=4"
    return trained("judge", tiny, out, *changes, start=untrained.folder).bundle


def test_the_probe_learns_it(probe, tiny, tmp_path):
    still = "probe.steps=1", "probe.head_learning_rate=1e-9"
    assert (
        metrics.auroc(judged(trained("probe", tiny, tmp_path, *still, variant="head").bundle)) < 0.7
    )
    after = judged(probe)
    assert metrics.auroc(after) > 0.95 and metrics.step_accuracy(after) > 0.8


def test_the_judge_learns_it(judge, untrained):
    assert metrics.auroc(judged(untrained)) < 0.7
    assert metrics.auroc(after := judged(judge)) > 0.95 and metrics.recall(after) > 0.8


def test_a_trained_judges_odds_are_scaled_by_beta(judge):
    auditor = judge.auditor
    source = replace(auditor.parameters.source, odds_scale=1.0)
    words = (judge.folder / "tokenizer.json").read_bytes()
    plain = Judge(replace(auditor.parameters, source=source), words, judge.folder)
    scaled, raw = (
        np.array([check.score for one in trace(each, UNSEEN[:4]) for check in one.checks])
        for each in (auditor, plain)
    )
    assert scaled**10 / (scaled**10 + (1 - scaled) ** 10) == pytest.approx(raw, abs=1e-3)


@pytest.mark.parametrize(("stage", "guided"), [("stage1", "false"), ("stage2", "true")])
def test_each_stage_learns_it_alone(stage, guided, tiny, untrained, tmp_path):
    changes = "stage1.steps=30", "stage2.steps=20", f"judge.guided={guided}"
    made = trained(
        "judge", tiny, tmp_path, *changes, variant=stage, start=untrained.folder, far=0.01
    )
    assert [note[:7] for note in made.notes if "updates" in note] == [f"Stage {stage[-1]}"]
    assert metrics.auroc(judged(made.bundle)) > 0.9


def test_triton_gives_the_same_scores(triton_installed, probe, judge, untrained, tmp_path):
    """The probe's server starts from a cascade, and the worker lists both servers."""
    runs = write_runs(tmp_path / "runs.jsonl", planted(30, seed=2))
    command(
        "train", "cascade", runs, "--costly", probe.folder, "--far", 0.2, "--out", tmp_path / "c"
    )
    cascade, ports = load_bundle(tmp_path / "c"), [free_port(), free_port()]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:
        starts = map(triton, (cascade.folder, judge.folder), [tmp_path] * 2, ports)
        list(threads.map(stack.enter_context, starts))
        both = ModelSettings(triton=tuple(f"127.0.0.1:{port}" for port in ports))
        for bundle in (probe, judge, cascade):
            before = getattr(bundle.auditor, "usage", None) and bundle.auditor.usage.cached
            there = np.concatenate(scores(bundle, both))
            assert before is None or bundle.auditor.usage.cached > before
            assert there == pytest.approx(np.concatenate(scores(bundle)), abs=1e-5)
        assert "does not serve" in next(audit_runs(untrained, UNSEEN[:1], both)).verdicts[0].cause
        told = command("doctor", "--auditor", cascade.folder, "--triton", both.triton[0], "--json")
    assert '"cache"' in told.stdout and "a probe of" in told.stdout


@pytest.mark.parametrize("tied", [False, True])
def test_the_folder_for_tensorrt_llm_is_a_model_that_gives_the_probes_score(
    probe, tiny, tmp_path, tied
):
    from safetensors.torch import load_file, save_file

    config = json.loads((tiny / "config.json").read_text()) | {"tie_word_embeddings": tied}
    weights, base, out = load_file(tiny / "model.safetensors"), tmp_path / "in", tmp_path / "out"
    base.mkdir(), out.mkdir()
    kept = {name: weight for name, weight in weights.items() if not (tied and "lm_head" in name)}
    save_file(kept, base / "model.safetensors")
    Adapter(str(probe.folder / "adapter")).write_model(base, config, out)

    auditor, run = probe.auditor, UNSEEN[1]
    state = auditor.begin(run.start.task, "")
    for step in run.steps:
        auditor.skip(state, step)
    logprobs = stock_logprobs(stock_model(out), auditor.prompt(state))[:257].tolist()
    (audit,) = audit_runs(probe, [run])
    assert auditor._head.risk(logprobs) == pytest.approx(audit.verdicts[-1].score, abs=1e-5)


@pytest.mark.parametrize("kind", ["probe", "judge"])
def test_it_is_calibrated_evaluated_and_promoted(kind, request, tmp_path):
    bundle, runs = request.getfixturevalue(kind), write_runs(tmp_path / "r.jsonl", planted(6, 3))
    command("calibrate", runs, "--auditor", bundle.folder, "--far", 0.2, "--out", tmp_path / "b")
    training = (bundle.folder / "CARD.md").read_text().partition("## Training")[2]
    assert "tokens a second" in training
    assert training in (tmp_path / "b" / "CARD.md").read_text()
    told = command("eval", runs, "--auditor", tmp_path / "b", "--json")
    assert json.loads(told.stdout)
    command("promote", tmp_path / "b", "--bundles", tmp_path / "store", "--fleet", "f", "--new")
    assert len(list(tmp_path.glob("store/**/adapter_model.safetensors"))) == 1
    assert (bundle.folder / "losses.svg").read_bytes().startswith(b"<?xml")
    assert not Path(f"{bundle.folder}.checkpoints").exists()

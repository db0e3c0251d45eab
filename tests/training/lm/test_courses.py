"""Settings, checkpoints, precision and succession."""

import itertools
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import torch
from msgspec.structs import replace

from forewarn.history.attempts import Attempt
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.serving.engines.adapter import rounded
from forewarn.training.calibration.promises import Budget
from forewarn.training.labels import CURATION_TAG, INJECTED, RECOVERED, failed
from forewarn.training.lm import backbone
from forewarn.training.lm.recipe import SHIPPED, read_recipe
from forewarn.training.progress import silent
from forewarn.training.retraining.challenge import challenge
from forewarn.training.retraining.gathering import gather
from forewarn.training.retraining.succession import recipe_of
from tests.support.planted import planted, trained

SHORT = (
    "stage1.steps=3",
    "stage2.steps=3",
    "stage2.passes=1",
    "probe.steps=4",
    "probe.warm_steps=1",
)


@pytest.fixture
def briefly(tiny, untrained, tmp_path):
    def train(kind, *changes, out="b", **options):
        if kind == "judge":
            options.setdefault("start", untrained.folder)
        return trained(kind, tiny, tmp_path / out, *SHORT, *changes, **{"count": 3} | options)

    return train


def losses_of(bundle):
    lines = (bundle.folder / "losses.csv").read_text().splitlines()
    return [float(line.split(",")[3]) for line in lines if ",loss," in line]


def test_a_file_lies_over_the_recipe_of_its_device(tmp_path):
    (file := tmp_path / "r.toml").write_bytes(
        b'\xef\xbb\xbfdevice = "gpu"\r\n[probe]\r\nepochs = "2"\r\n'
    )
    recipe = read_recipe(str(file), ["probe.gamma = 3e-4", "model=my/model"], "cpu", {})
    assert (recipe.precision, recipe.model, recipe.probe.warm_steps) == ("bf16", "my/model", 100)
    assert (recipe.probe.epochs, recipe.probe.gamma) == (2, 3e-4)
    assert [read_recipe(name, (), "cpu", {}).device for name in SHIPPED] == list(SHIPPED)


@pytest.mark.parametrize(
    ("kind", "change", "options", "cause"),
    [
        ("probe", "probe.epoch=2", {}, "unknown field `epoch`"),
        ("probe", "probe.runs=3", {}, "multiple of 2"),
        ("probe", "probe.gamma=nan", {}, "gamma"),
        ("probe", "probe.warm_steps=4", {}, "leaves none"),
        ("probe", "probe", {}, "KEY=VALUE"),
        ("probe", "context=9000", {}, "at most 8,192"),
        ("probe", "context=100", {}, ">= 1024"),
        ("probe", "save_every=1", {"variant": "both"}, "only dream, plain, head"),
        ("judge", "stage2.replies=1", {}, "replies"),
        ("judge", "stage1.learning_rate=-1", {}, "learning_rate"),
        ("judge", "precision=fp8", {}, "precision"),
        ("judge", "save_every=1", {"start": load_bundle().folder}, "not a `judge`"),
    ],
)
def test_bad_settings_are_refused_before_the_model_loads(
    briefly, monkeypatch, tmp_path, kind, change, options, cause
):
    monkeypatch.delattr(backbone, "AutoModelForCausalLM")
    with pytest.raises(ForewarnError, match=cause):
        briefly(kind, change, **options)
    assert not any(tmp_path.iterdir())


def test_a_judge_needs_decisive_steps(briefly):
    runs = [Run(r.start, r.steps, replace(r.outcome, step=None)) for r in planted(3)]
    with pytest.raises(ForewarnError, match="`forewarn curate` finds them"):
        briefly("judge", runs=runs)


@pytest.mark.parametrize(
    ("kind", "stop", "changes"),
    [
        ("probe", ("The probe", 3), ()),
        ("judge", ("Stage 1", 2), ()),
        ("judge", ("Stage 2", 3), ("judge.guided=false", "stage2.replies=2", "stage2.prefixes=1")),
    ],
)
def test_an_interrupted_training_ends_as_an_undisturbed_one(briefly, tmp_path, kind, stop, changes):
    def interrupting(stage, done, _):
        if (stage, done) == stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        briefly(kind, "save_every=1", *changes, progress=interrupting)
    assert not (tmp_path / "b").exists() and list(tmp_path.glob("b.checkpoints/*/losses.csv"))
    resumed, whole = briefly(kind, *changes), briefly(kind, *changes, out="whole")
    assert f"checkpoint at update {stop[1] - 1}." in " ".join(resumed.notes)
    assert resumed.bundle.id == whole.bundle.id


def test_checkpoints_of_other_runs_or_seeds_are_not_taken_up(briefly):
    def interrupting(stage, done, _):
        if (stage, done) == ("The probe", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        briefly("probe", "save_every=1", progress=interrupting)
    made = [briefly("probe", **other) for other in ({"seed": 1}, {"count": 4}, {})]
    assert ["checkpoint" in " ".join(one.notes) for one in made] == [False, False, True]
    assert len({one.bundle.id for one in made}) == 3


@pytest.mark.parametrize("kind", ["probe", "judge"])
def test_saving_memory_changes_little(briefly, kind):
    def losses(*changes):
        return losses_of(briefly(kind, *changes).bundle)

    plain, sparing = losses("judge.adapted=0.5"), ("judge.adapted=0.5", "cache_gb=0")
    assert losses(*sparing, "gradient_checkpointing=true") == pytest.approx(plain, abs=1e-5)
    mixed = losses(*sparing, "gradient_checkpointing=true", "precision=bf16")
    assert mixed[:2] != plain[:2] and mixed[:2] == pytest.approx(plain[:2], abs=0.05)


def test_bfloat16_keeps_an_update_that_is_under_half_its_step():
    torch.manual_seed(0)
    weight, update = torch.randn(512, 512).bfloat16().float(), 1e-4 * torch.randn(512, 512)

    def kept(merged):
        return float(((merged.float() - weight) * update).sum() / update.square().sum())

    assert kept((weight + update).bfloat16()) < 0.2
    assert kept(rounded(weight + update, torch.bfloat16)) == pytest.approx(1, abs=0.05)
    assert torch.equal(rounded(weight, torch.bfloat16).float(), weight)


def test_a_training_that_diverges_says_so(briefly, monkeypatch):
    monkeypatch.setattr(backbone, "LORA_SCALE", 10**38)
    with pytest.raises(ForewarnError, match="diverged at update"):
        briefly("probe", variant="plain")


def test_curated_runs_keep_to_their_parts(briefly):
    def tagged(run, tag):
        return Run(replace(run.start, tags={CURATION_TAG: tag}), run.steps, run.outcome)

    runs = [tagged(run, INJECTED if failed(run) else RECOVERED) for run in planted(10)]
    scored = []
    with pytest.raises(ForewarnError, match="needs safe runs"):
        briefly("judge", runs=runs)
    made = briefly("judge", runs=runs, variant="stage1", progress=lambda *told: scored.append(told))
    sample = made.bundle.manifest.calibration.sample
    assert {total for stage, _, total in scored if stage == "Calibrating"} == {sample.runs} != {0}
    assert any("from planted" in note for note in made.notes)


def test_going_on_from_a_judge_never_calibrates_on_what_it_learnt(briefly):
    first = briefly("judge", variant="stage1", count=16, out="first").bundle
    made = briefly("judge", variant="stage2", count=16, seed=5, start=first.folder)
    second = made.bundle
    assert "was fitted on 2," in made.notes[0]
    assert "with 2 successful groups" in made.notes[1]
    assert "needs 2 more" in made.notes[1]
    assert first.seen.fitted <= second.seen.fitted
    assert not second.seen.fitted & second.seen.calibrated
    assert json.loads((second.folder / "recipe.json").read_text())["variant"] == "both"
    with pytest.raises(ForewarnError, match="must stay as they are"):
        briefly("judge", "judge.rank=4", start=first.folder)


def test_a_damaged_adapter_is_refused(briefly):
    folder = briefly("probe").bundle.folder
    (folder / "adapter/adapter_config.json").write_text("{}")
    with pytest.raises(ForewarnError, match="is damaged"):
        list(audit_runs(load_bundle(folder), planted(1)))


@pytest.mark.parametrize(("kind", "variant"), [("probe", "plain"), ("judge", "stage1")])
def test_retraining_follows_the_bundles_recipe(briefly, untrained, tmp_path, kind, variant):
    current, days = briefly(kind, variant=variant).bundle, itertools.count()
    began = datetime(2026, 1, 1, tzinfo=UTC)
    attempts = [
        Attempt(
            Run(replace(r.start, time=began + timedelta(next(days))), r.steps, r.outcome),
            False,
            False,
        )
        for r in planted(18, seed=4)
    ]
    again, options = recipe_of(current, None)
    result = challenge(
        current, again, gather(attempts, silent), Budget(0.2), options, tmp_path / "n"
    )
    successor = result.training.bundle
    assert successor.manifest.kind == kind and successor.id != current.id
    recipes = [(bundle.folder / "recipe.json").read_text() for bundle in (current, successor)]
    assert recipes[0] == recipes[1] and variant in recipes[0]
    assert recipe_of(untrained, None)[0] == "fast"


def test_two_processes_train_one_model(briefly, tiny, tmp_path):
    command = [sys.executable, "-m", "tests.support.two_processes", tiny, tmp_path, *SHORT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    bundles = {kind: load_bundle(tmp_path / kind) for kind in ("judge", "probe")}
    adapters = [f"{kind} {b.auditor.parameters.weights.adapter}" for kind, b in bundles.items()]
    assert done.stdout.splitlines() == sorted(adapters * 2)
    alone = briefly("probe", "probe.runs=4").bundle
    assert losses_of(bundles["probe"]) == pytest.approx(losses_of(alone), abs=1e-4)

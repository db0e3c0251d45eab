"""`make quality-lm`: trains the language-model auditors on a CPU, and compares them.

It keeps every bundle and result in a folder, and does only what is not there yet. Other settings
need another folder.
"""

import json
import time
from pathlib import Path

import click
import msgspec

from benchmarks.lm_sets import (
    CHANGES,
    FAR,
    SETS,
    divide,
    finished_only,
    read_parts,
    recall_at_budget,
)
from forewarn.history.attempts import Attempt
from forewarn.schemas.runs import Run, read_runs
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import Bundle, load_bundle
from forewarn.serving.model_settings import ModelSettings
from forewarn.training import metrics
from forewarn.training.calibration.command import CalibrationOptions, calibrate_traces, repack
from forewarn.training.calibration.promises import Budget
from forewarn.training.calibration.traces import fully_scored, trace
from forewarn.training.corpus import Corpus
from forewarn.training.export import as_line
from forewarn.training.fit import Options
from forewarn.training.judges import Recipe, make_judge
from forewarn.training.lm.recipe import read_recipe
from forewarn.training.metrics import Judged, Measure
from forewarn.training.splits import Split
from forewarn.training.train import fit_and_calibrate

AUDITORS = {
    "untrained": ("judge", None),
    "stage1": ("judge", "stage1"),
    "stage2": ("judge", "stage2"),
    "both": ("judge", "stage2"),
    "head": ("probe", "head"),
    "probe-plain": ("probe", "plain"),
    "probe-dream": ("probe", "dream"),
    "fast": ("fast", None),
}
_PATIENT = ModelSettings(seconds=1_200, requests=8)
_AT_A_THRESHOLD = (recall_at_budget, metrics.false_alarm_rate, metrics.recall, metrics.exact_f1)


def _train(name: str, runs: list[Run], folder: Path, changes: tuple[str, ...]) -> list[str]:
    """With no promise, so that every auditor is then calibrated on the same runs."""
    kind, variant = AUDITORS[name]
    out = folder / f"{name}.draft"
    if name == "untrained":
        cpu = read_recipe("cpu", changes, "cpu", {})
        return make_judge(Recipe(model=cpu.model, context=cpu.context), _PATIENT, out).notes
    options = Options()
    if kind != "fast":
        start = folder / "stage1.draft" if name == "both" else None
        if name == "stage2":  # from a new adapter, which the recipe's rate would hardly move
            changes = ("stage2.learning_rate=3e-4", *changes)
        options = Options(recipe="cpu", changes=changes, variant=variant, start=start)
    whole = Split(None, (), set())
    return fit_and_calibrate(kind, Corpus.of(runs), whole, Budget(FAR), options, out).notes


def _test(name: str, draft: Bundle, parts: dict[str, list[Run]], folder: Path) -> list[Judged]:
    traces = finished_only(trace(draft.auditor, parts["calibration"], _PATIENT))
    promise = calibrate_traces(traces, CalibrationOptions(Budget(FAR), "threshold"), draft.seen)
    bundle = repack(draft, promise, folder / name).bundle
    audits = list(fully_scored(audit_runs(bundle, parts["test"], _PATIENT)))
    scores = {
        run.start.run_id: [check.score for check in found.checks]
        for run, found in zip(parts["calibration"], traces, strict=True)
    } | {audit.run.start.run_id: [v.score or 0.0 for v in audit.verdicts] for audit in audits}
    (folder / f"{name}.scores.json").write_text(json.dumps({"far": FAR, "runs": scores}))
    return [metrics.judge(audit) for audit in audits]


def _cell(metric: Measure, runs: list[Judged]) -> str:
    ends = metrics.interval(metric, runs)
    return f"{metric(runs):.2f} ({ends[0]:.2f} to {ends[1]:.2f})" if ends else ""


def _table(folder: Path) -> None:
    columns = ["AUROC", "Without the last step", f"Recall at {FAR:.0%}"]
    columns += ["False alarms", "Recall", "Exact-F1", "CPU minutes"]
    click.echo(f"\n| {folder.name} | {' | '.join(columns)} |\n" + "|---" * len(columns) + "|---|")
    runs: list[Judged] = []
    for name in AUDITORS:
        if (path := folder / f"{name}.json").is_file():
            runs = msgspec.json.decode(path.read_bytes(), type=list[Judged])
            early = metrics.without_last_prefix(runs)
            cells = [_cell(metrics.auroc, runs), _cell(metrics.auroc, early)]
            cells += [_cell(metric, runs) for metric in _AT_A_THRESHOLD]
            stages = ("stage1", name) if name == "both" else (name,)
            minutes = sum(float((folder / f"{stage}.minutes").read_text()) for stage in stages)
            click.echo(f"| {name} | {' | '.join(cells)} | {minutes:.0f} |")
    if runs:
        click.echo(f"| the run's length | {_cell(metrics.length_auroc, runs)} |" + " |" * 6)


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("results", type=click.Path(path_type=Path))
@click.option("--only", "sets", type=click.Choice(list(SETS)), multiple=True, default=list(SETS))
@click.option(
    "--auditor", "names", type=click.Choice(list(AUDITORS)), multiple=True, default=list(AUDITORS)
)
@click.option("--set", "changes", multiple=True, help="A change to the CPU's recipe.")
@click.option("--train-only", is_flag=True, help="For trying a recipe without sight of the test.")
def main(
    data: Path,
    results: Path,
    sets: tuple[str, ...],
    names: tuple[str, ...],
    changes: tuple[str, ...],
    train_only: bool,
) -> None:
    for folder in (results / name for name in sets):
        if not folder.is_dir():
            folder.mkdir(parents=True)
            every = list(read_runs([data / f"{folder.name}.jsonl"]))
            for part, runs in divide(every, SETS[folder.name]).items():
                lines = (as_line(Attempt(run, False, False)) for run in runs)
                (folder / f"{part}.jsonl").write_bytes(b"".join(lines))
        parts = read_parts(folder)
        for name in names:
            if not (minutes := folder / f"{name}.minutes").is_file():
                began = time.process_time()
                notes = _train(name, parts["train"], folder, CHANGES[folder.name] + changes)
                minutes.write_text(f"{(time.process_time() - began) / 60:.1f}")
                click.echo(f"{folder.name}, {name}: {notes[-1]}", err=True)
            if not (train_only or (result := folder / f"{name}.json").is_file()):
                judged = _test(name, load_bundle(folder / f"{name}.draft"), parts, folder)
                result.write_bytes(msgspec.json.encode(judged))
        _table(folder)


if __name__ == "__main__":
    main()

"""Measures the `fast` auditor on the public runs: `python -m benchmarks.quality DATA_DIR`."""

import argparse
import hashlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import Bundle
from forewarn.training import default_bundle, metrics, splits
from forewarn.training.calibration.promises import Budget
from forewarn.training.corpus import Corpus
from forewarn.training.fit import Options
from forewarn.training.labels import failed
from forewarn.training.metrics import Judged, Metric
from forewarn.training.train import fit_and_calibrate, train

FOLDS = 5

# As published with the data: TF-IDF with logistic regression, in other folds of all the groups.
PUBLISHED_BASELINES = {
    "stepshield": ("0.768", "3.3%", "17.6%", "0.228"),
    "booking": ("0.805", "10.1%", "65.4%", "0.700"),
    "tau-airline": ("0.668", "1.6%", "20.0%", ""),
    "tau-retail": ("0.679", "0.0%", "0.0%", "0.000"),
    "react-hotpotqa": ("0.547", "0.0%", "0.0%", ""),
}
BASELINE_CALIBRATION_SHARE = 0.3
BASELINE_FAR = 0.05

_HEADINGS = ("AUROC", "FAR", "Recall", "Exact-F1", "Length alone")
_COLUMNS: tuple[tuple[Metric, str], ...] = (
    (metrics.auroc, ".3f"),
    (metrics.false_alarm_rate, ".1%"),
    (metrics.recall, ".1%"),
    (metrics.exact_f1, ".3f"),
)


def is_set_aside(group: str) -> bool:
    """The 40% of groups that played no part in choosing features and settings."""
    digest = hashlib.sha256(f"set-aside/{group}".encode()).digest()
    return int.from_bytes(digest[:8], "big") % 100 < 40


def as_train_does(runs: Sequence[Run], *, out: Path, far: float, seed: int) -> Bundle:
    return train("fast", runs, out, far=far, seed=seed).bundle


def as_the_baseline_does(runs: Sequence[Run], *, out: Path, seed: int) -> Bundle:
    """The same fit, under the baseline's threshold: a weaker promise, set on fewer groups."""
    groups = splits.shuffled((run.group for run in runs), seed)
    held_out = set(groups[: round(BASELINE_CALIBRATION_SHARE * len(groups))])
    corpus = Corpus.of(runs)
    split = splits.Split("on-average", tuple(splits.successful_groups(corpus.entries)), held_out)
    budget, options = Budget(BASELINE_FAR), Options(far=BASELINE_FAR, seed=seed)
    return fit_and_calibrate("fast", corpus, split, budget, options, out).bundle


def cross_validate(
    runs: Sequence[Run], build: Callable[[Sequence[Run]], Bundle], seed: int
) -> tuple[list[Judged], set[str]]:
    """Each run as judged by a bundle trained without its group, and those bundles' promises."""
    judged: list[Judged] = []
    promises: set[str] = set()
    # Training orders groups by the seed too, and the two orders must be unrelated.
    for groups in splits.folds(runs, FOLDS, seed + 1):
        bundle = build([run for run in runs if run.group not in groups])
        promises.add(bundle.manifest.calibration.promise)
        judged += map(metrics.judge, audit_runs(bundle, (r for r in runs if r.group in groups)))
    return judged, promises


def report_folds(sets: Mapping[str, Sequence[Run]], out: Path, far: float, seed: int) -> None:
    _heading(f"{FOLDS} folds by group, with a budget of {far:.0%}", "Promise")
    for name, runs in sets.items():
        if len({failed(run) for run in runs}) < 2:
            _row(name, "has one outcome only")
            continue
        build = partial(as_train_does, out=out, far=far, seed=seed)
        judged, promises = cross_validate(runs, build, seed)
        _rows(name, judged, ", ".join(sorted(promises)))
        if name in PUBLISHED_BASELINES:
            _row(f"{name}, TF-IDF", *PUBLISHED_BASELINES[name])


def report_like_for_like(runs: Sequence[Run], out: Path, seed: int) -> None:
    _heading("The same folds with the baseline's threshold, which `train` does not use", "Promise")
    judged, promises = cross_validate(runs, partial(as_the_baseline_does, out=out, seed=seed), seed)
    _rows("stepshield", judged, *promises)
    _row("stepshield, TF-IDF", *PUBLISHED_BASELINES["stepshield"])


def report_left_out(sets: Mapping[str, Sequence[Run]], out: Path) -> None:
    _heading("The default's recipe, on a set that it was not trained on")
    for name, runs in sets.items():
        bundle = default_bundle.build({n: rest for n, rest in sets.items() if n != name}, out)
        _rows(name, [metrics.judge(audit) for audit in audit_runs(bundle, runs)])


def _heading(title: str, *more: str) -> None:
    print(f"\n## {title}\n")
    _row("Set", *_HEADINGS, *more)
    print("|---" * (1 + len(_HEADINGS) + len(more)) + "|")


def _rows(name: str, judged: Sequence[Judged], *more: str) -> None:
    aside = [run for run in judged if is_set_aside(run.group)]
    for label, runs in ((name, judged), (f"{name}, set aside", aside)):
        if runs:
            length = metrics.length_auroc(runs)
            cells = [_estimate(metric, runs, style) for metric, style in _COLUMNS]
            _row(label, *cells, "" if length is None else f"{length:.3f}", *more)


def _estimate(metric: Metric, runs: Sequence[Judged], style: str) -> str:
    value, bounds = metric(runs), metrics.interval(metric, runs)
    if value is None or bounds is None:
        return ""
    return f"{value:{style}} ({bounds[0]:{style}} to {bounds[1]:{style}})"


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures the quality of the fast auditor.")
    parser.add_argument("data", type=Path, help="the folder with the six public run files")
    parser.add_argument("--far", type=float, default=0.05, help="the budget in the folds")
    parser.add_argument("--seed", type=int, default=0, help="decides the folds")
    parser.add_argument(
        "--development", action="store_true", help="leave out the set-aside groups, for tuning"
    )
    arguments = parser.parse_args()
    try:
        sets = default_bundle.read_sets(arguments.data)
        if arguments.development:
            sets = {n: [r for r in runs if not is_set_aside(r.group)] for n, runs in sets.items()}
        print("In brackets: 95% bootstrap intervals over groups.")
        with tempfile.TemporaryDirectory() as scratch:
            report_folds(sets, Path(scratch, "bundle"), arguments.far, arguments.seed)
            report_like_for_like(sets["stepshield"], Path(scratch, "bundle"), arguments.seed)
            report_left_out(sets, Path(scratch, "bundle"))
    except ForewarnError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()

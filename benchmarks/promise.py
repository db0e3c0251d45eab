"""Checks the false-alarm promise over random splits: `python -m benchmarks.promise DATA_DIR`."""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import betabinom, binom

from benchmarks import e_valuator
from benchmarks.quality import FOLDS, is_set_aside
from forewarn.schemas.runs import read_runs
from forewarn.schemas.scores import read_scores
from forewarn.training import splits
from forewarn.training.calibration.command import CalibrationOptions, as_trace, calibrate_traces
from forewarn.training.calibration.promises import Budget
from forewarn.training.calibration.traces import Trace, trace
from forewarn.training.train import train

SETS = ("scores-hotpotqa", "scores-math", "stepshield")
BUDGETS = (Budget(0.05, insists=True), Budget(0.1, insists=True))
_HEADINGS = (
    *("Set", "Budget", "Mean FAR", "Splits over", "Allowed", "Recall", "Set aside", "Rules"),
    *("e-valuator: FAR", "Splits over", "Recall", "Set aside"),
)
_STOCK_RUNS = 600


def out_of_fold_traces(path: Path) -> list[Trace]:
    """Each run as scored by a `fast` auditor that was trained without its group."""
    runs, traces = list(read_runs([path])), []
    with tempfile.TemporaryDirectory() as scratch:
        for groups in splits.folds(runs, FOLDS, seed=1):
            bundle = train("fast", (r for r in runs if r.group not in groups), Path(scratch)).bundle
            traces += trace(bundle.auditor, (run for run in runs if run.group in groups))
    return traces


def rates(test: Sequence[Trace], alarms: Sequence[bool]) -> tuple[float, float, float]:
    """False alarms, recall, and recall on the groups that had no part in designing the rules."""
    failed, alarmed = np.array([t.entry.failed for t in test]), np.array(alarms)
    aside = np.array([is_set_aside(t.entry.group) for t in test])
    return alarmed[~failed].mean(), alarmed[failed].mean(), alarmed[failed & aside].mean()


def chance_of_exceeding(budget: Budget, calibrated: int, tested: int) -> float:
    """For an exact promise on so many groups, which is then measured on so many others."""
    allowed = budget.alarms_allowed("confident", calibrated)
    return float(betabinom.sf(int(budget.far * tested), tested, allowed + 1, calibrated - allowed))


def check(name: str, traces: Sequence[Trace], budget: Budget, count: int, peer: bool) -> bool:
    ours, theirs, chances, rules = [], [], [], Counter[str]()
    for seed in range(count):
        # Calibration orders groups by its seed too, and the two orders must be unrelated.
        half = splits.folds((t.entry for t in traces), 2, seed + 1_000)[0]
        known = [t for t in traces if t.entry.group in half]
        test = [t for t in traces if t.entry.group not in half]
        rule, promise, scaling, *_ = calibrate_traces(
            known, CalibrationOptions(budget, seed=seed)
        ).calibrated
        if promise.promise != "confident" or promise.sample is None:
            sys.exit(f"{name} is too small for a confident promise")
        ours.append(rates(test, [t.scaled(scaling).peak(rule) > rule.value for t in test]))
        tested = len({t.entry.group for t in test if not t.entry.failed})
        chances.append(chance_of_exceeding(budget, promise.sample.groups, tested))
        rules[str(rule.__struct_config__.tag)] += 1
        if peer:
            theirs.append(rates(test, e_valuator.alarms(known, test, budget, seed)))

    def summary(results: Sequence[tuple[float, float, float]]) -> list[str]:
        far, recall, aside = np.mean(results, axis=0)
        over = sum(result[0] > budget.far for result in results)
        return [f"{far:.2%}", str(over), f"{recall:.1%}", f"{aside:.1%}"]

    allowed = int(binom.ppf(0.99, count, np.mean(chances)))
    own, chosen = summary(ours), ", ".join(f"{rule} {n}" for rule, n in rules.most_common())
    cells = [name, f"{budget.far:.0%}", *own[:2], str(allowed), *own[2:], chosen]
    print(f"| {' | '.join(cells + (summary(theirs) if peer else [''] * 4))} |", flush=True)
    far, recall, _ = np.mean(ours, axis=0)
    ahead = not peer or recall >= np.mean(theirs, axis=0)[1]
    return bool(far <= budget.far and int(own[1]) <= allowed and ahead)


def check_peer(traces: Sequence[Trace]) -> None:
    known, test = traces[: 2 * _STOCK_RUNS : 2], traces[1 : 2 * _STOCK_RUNS : 2]
    stock = e_valuator.alarms(known, test, BUDGETS[1], 0, stock=True)
    if not any(stock) or stock != e_valuator.alarms(known, test, BUDGETS[1], 0):
        sys.exit("the batched e-valuator does not alarm as the stock one does")


def main() -> None:
    parser = argparse.ArgumentParser(description="Checks the false-alarm promise.")
    parser.add_argument("data", type=Path, help="the folder with the public files")
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    arguments = parser.parse_args()
    print(f"| {' | '.join(_HEADINGS)} |\n{'|---' * len(_HEADINGS)}|")
    held = True
    for name in arguments.sets:
        if peer := name.startswith("scores"):
            traces = [as_trace(run) for run in read_scores([arguments.data / f"{name}.csv"])]
            check_peer(traces)
        else:
            traces = out_of_fold_traces(arguments.data / f"{name}.jsonl")
        for budget in BUDGETS:
            held &= check(name, traces, budget, arguments.splits, peer)
    sys.exit(0 if held else "an aim is missed")


if __name__ == "__main__":
    main()

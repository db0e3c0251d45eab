"""Rebuilds the bundle that ships: `python -m forewarn.training.default_bundle DATA_DIR OUT`."""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run, read_runs
from forewarn.serving.bundle import Bundle, check_writable
from forewarn.serving.fast.auditor import FastAuditor
from forewarn.serving.fast.findings import LEARNT_CEILING
from forewarn.serving.manifest import Calibration
from forewarn.training import calibration, fitting, splits
from forewarn.training.examples import Examples, to_examples
from forewarn.training.labels import failed, has_outcome, sample_of
from forewarn.training.packing import pack
from forewarn.training.validation import out_of_fold

FAR = 0.05

CREDITS = {
    "stepshield": "StepShield, by its authors (`glo26/stepshield-review`), "
    "[CC BY 4.0](https://creativecommons.org/licenses/by/4.0/). Placeholder runs were removed",
    "booking": "Agent Trajectory Sentinel, by Sunny Dubey "
    "(`sunnydubey1111/agent-trajectory-sentinel`), Apache-2.0",
    "whowhen": "Who&When, by Ming Yin and co-authors (`mingyin1/Agents_Failure_Attribution`), MIT",
    "tau-airline": "tau-bench, by Sierra (`sierra-research/tau-bench`), MIT",
    "tau-retail": "tau-bench runs, labelled in AgentRx by Microsoft (`microsoft/AgentRx`), MIT",
    "react-hotpotqa": "Reflexion, by Noah Shinn (`noahshinn/reflexion`), MIT. "
    "The grader's reply was cut",
}

_ABOUT = (
    "This is the default bundle. It makes no promise on any fleet, so its verdicts say "
    "`calibrated: false`. For a promise, run `forewarn train fast` on your own runs. "
    "`make bundle` rebuilds it, and docs/fast.md has its measured figures."
)
_DATA = (
    "## Data\n\nThe runs were converted to Forewarn's run files from the sources below. Their "
    "labels are their authors' work. The bundle holds weights for hashed words, and no run."
)


def read_sets(folder: Path) -> dict[str, list[Run]]:
    return {name: list(read_runs([folder / f"{name}.jsonl"])) for name in CREDITS}


def build(sets: Mapping[str, Sequence[Run]], out: Path) -> Bundle:
    """Fits on all the sets, whose groups must have different names."""
    check_writable(out)
    runs = [run for members in sets.values() for run in members if has_outcome(run)]
    set_of = {run.group: name for name, members in sets.items() for run in members}
    examples = to_examples(runs)

    def fit(part: Examples) -> FastAuditor:
        # Equal odds within each set, or the weights would learn which set fails most often.
        classes = [(set_of[run.group], failed(run)) for run in part.runs]
        sizes = Counter(classes)
        weights = [
            min(max(sizes[name, not outcome] / sizes[name, outcome], 0.1), 1)
            for name, outcome in classes
        ]
        return FastAuditor(fitting.fit_model(part, fitting.WORDS, np.array(weights)), {})

    # The weights get half the budget and the findings the rest, on every set: both when its
    # other groups were fitted on, and when none of it was.
    whole_sets = [{run.group for run in members} for members in sets.values()]
    threshold = 0.0
    for folds in (splits.folds(runs, 4, seed=0), whole_sets):
        judged = out_of_fold(examples, folds, fit)
        learnt = [run for run in judged if not run.failed and run.score <= LEARNT_CEILING]
        for name in sets:
            successful = [run for run in learnt if set_of[run.group] == name]
            threshold = max(threshold, calibration.threshold(successful, FAR / 2))

    credits = "\n".join(f"- `{name}.jsonl`: {CREDITS[name]}." for name in sets)
    return pack(
        out,
        fit(examples),
        threshold,
        Calibration(promise="none", far=FAR),
        trained_on=sample_of(runs),
        sources=[f"{name}.jsonl" for name in sets],
        paragraphs=[_ABOUT, _DATA, credits],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuilds the default bundle.")
    parser.add_argument("data", type=Path, help="the folder with the six public run files")
    parser.add_argument("out", type=Path, help="the bundle's folder")
    arguments = parser.parse_args()
    try:
        bundle = build(read_sets(arguments.data), arguments.out)
    except ForewarnError as error:
        parser.exit(1, f"{error}\n")
    print(f"Wrote the bundle {bundle.id} to {arguments.out}")


if __name__ == "__main__":
    main()

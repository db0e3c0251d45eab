"""Rebuilds the bundle that ships: `python -m forewarn.training.default_bundle DATA_DIR OUT`."""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.formats.names import group_of
from forewarn.schemas.runs import Run, read_runs
from forewarn.serving.bundle import Bundle, check_writable
from forewarn.serving.fast.auditor import FastAuditor
from forewarn.serving.manifest import Calibration
from forewarn.serving.rules import Threshold
from forewarn.serving.seen import Seen
from forewarn.training import splits
from forewarn.training.calibration.procedure import Calibrated
from forewarn.training.calibration.promises import threshold
from forewarn.training.corpus import Entry, sample_of
from forewarn.training.fast import fitting
from forewarn.training.fast.examples import Examples, to_examples
from forewarn.training.fast.fit import as_fit, out_of_fold, successful_peaks
from forewarn.training.labels import has_outcome
from forewarn.training.packing import pack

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
    "`make bundle` rebuilds it, and docs/reference/fast.md has its measured figures."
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
        sizes = Counter((set_of[entry.group], entry.failed) for entry in part.entries)

        def weigh(entry: Entry) -> float:
            name = set_of[entry.group]
            return min(max(sizes[name, not entry.failed] / sizes[name, entry.failed], 0.1), 1)

        # Errors and repeats are left to the checks, which need no fleet's weights.
        return FastAuditor(fitting.fit_model([part], fitting.WORDS_ALONE, weigh))

    # The weights get half the budget and the checks the rest, on every set: both when its
    # other groups were fitted on, and when none of it was.
    whole_sets = [{run.group for run in members} for members in sets.values()]
    value = 0.0
    for folds in (splits.folds(runs, 4, seed=0), whole_sets):
        peaks = successful_peaks(out_of_fold(runs, examples, folds, fit))
        for name in sets:
            own = [peak for peak in peaks if set_of[peak.group] == name]
            value = max(value, threshold(own, FAR / 2))

    fitted = as_fit(fit(examples), value)
    # As its authors publish it, StepShield is grouped by its tasks' titles.
    published = [group_of("ss", r.start.task.split("\n")[0]) for r in sets.get("stepshield", ())]
    credits = "\n".join(f"- `{name}.jsonl`: {CREDITS[name]}." for name in sets)
    return pack(
        out,
        "fast",
        fitted.parameters,
        fitted.files,
        Calibrated(Threshold(value), Calibration(promise="none", far=FAR)),
        groups=Seen.of([*set_of, *published], ()),
        trained_on=sample_of(examples.entries),
        sources=[f"{name}.jsonl" for name in sets],
        notes=[_ABOUT],
        appendix=[_DATA, credits],
    ).bundle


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

"""What a calibration tells its user, in plain sentences."""

from collections import Counter
from collections.abc import Sequence

from forewarn.schemas.wording import counted
from forewarn.serving.manifest import Scope
from forewarn.serving.rules import Scaling
from forewarn.training.calibration.choice import GROUPS_TO_CHOOSE
from forewarn.training.calibration.procedure import Calibrated
from forewarn.training.calibration.promises import Budget
from forewarn.training.calibration.shapes import RUNS_TO_SCALE
from forewarn.training.calibration.shortage import Needed, largest, noun, too_few
from forewarn.training.card import name_scopes, percent
from forewarn.training.corpus import Entry
from forewarn.training.splits import Split, successful_groups

_WORTH_SAYING = 0.01
_EVEN_ENOUGH = 0.7
"""The effective number of groups, as a share of their number."""


def on_promise(
    entries: Sequence[Entry], split: Split, budget: Budget, needed: Needed = Budget.groups_needed
) -> list[str]:
    most, have = largest(entries, budget)
    confident = needed(budget, "confident")
    claim = f"at most {percent(budget.far)} of {budget.of} runs get an alarm"
    where = name_scopes(split.scopes)
    if split.promise == "confident":
        notes = [
            f"The promise is confident: with {percent(budget.confidence)} confidence, {claim}, on "
            f"{where}. The runs have {have}, and it takes {confident}."
        ]
    elif split.promise == "on-average":
        notes = [
            f"The promise holds only on average: over many calibrations {claim}, on {where}, "
            "and this one may exceed that.",
            f"With {have}, the runs are too few for a confident promise"
            + ("" if budget.insists else " that leaves most of the budget to use")
            + f", which needs {counted(confident - most, f'more {noun(budget)}')}.",
        ]
    else:
        return [
            f"The bundle is uncalibrated: {too_few(entries, budget, needed)}.",
            f"Its threshold is a guess at {percent(budget.far)}, and its verdicts say "
            "calibrated: false.",
        ]
    if left := [scope for scope in successful_groups(entries) if scope not in split.scopes]:
        notes.append(
            f"The promise does not cover {name_scopes(left)}: each needs "
            f"{counted(needed(budget, split.promise), noun(budget))} of its own."
        )
    notes += _on_sizes(entries, split)
    if budget.of == "all":
        notes.append(
            "No outcome was used, so this is no promise on false alarms: if half of all runs "
            f"succeed, up to {percent(min(1, 2 * budget.far))} of those may alarm. The checks' "
            "alarms come on top."
        )
    return notes


def on_result(found: Calibrated, budget: Budget) -> list[str]:
    """What the calibration has decided, and what to expect of it."""
    rule, calibration, notes = found.rule, found.calibration, []
    if calibration.promise == "on-average" and calibration.sample:
        bound = budget.upper_bound(calibration.sample.groups)
        notes.append(f"With {percent(budget.confidence)} confidence the rate is under {bound:.1%}.")
    if own := [scope for scope in calibration.scopes if scope.agent_version is not None]:
        notes.append(f"The promise also holds by itself for {name_scopes(own)}.")
    if found.recalls:
        caught = ", ".join(f"`{name}` {recall:.1%}" for name, recall in found.recalls.items())
        notes.append(
            f"The rule is `{rule.__struct_config__.tag}`. On groups that the promise does not "
            f"use, recall near the budget was: {caught}. The simpler rule wins a close call."
        )
    if calibration.covers_checks:
        notes.append("The budget is for the auditor and the built-in checks together.")
    elif calibration.checks_off is not None:
        notes.append(
            "The promise is for the auditor alone, and the checks' alarms come on top. With "
            f"{calibration.groups_for_checks:,} successful groups it covers them too."
        )
    notes += [
        f"The check `{check}` is switched off, since it costs more of the budget than it is worth: "
        f"it hits {tally.successful:,} successful and {counted(tally.failed, 'failed run')}."
        for check, tally in found.checks_off.items()
    ]
    if rule.value >= 1:
        notes.append("No score can pass its threshold of 1, so it never alarms.")
    if outlook := found.outlook:
        likely = " (likely {:.0%} to {:.0%})".format(*outlook.interval) if outlook.interval else ""
        notes.append(
            f"Expect it to catch about {outlook.recall:.0%} of failed runs{likely}, as it did of "
            f"{outlook.failed:,} that it scored without having learnt from them."
        )
        if outlook.by_checks:
            added = round(outlook.recall, 2) - round(outlook.by_checks, 2)
            notes.append(
                f"The checks that stay on catch {outlook.by_checks:.0%} by themselves, so the "
                f"auditor adds {added:.0%}."
            )
        if outlook.at_full_budget - outlook.recall >= _WORTH_SAYING:
            notes.append(
                "More successful runs would let it spend its whole budget, and catch about "
                f"{outlook.at_full_budget:.0%}."
            )
    return notes


def on_no_choice() -> list[str]:
    return [
        f"The rule is one threshold. Choosing among the rules takes {GROUPS_TO_CHOOSE} groups with "
        "a failed run and as many with a successful one, beside those of the promise."
    ]


def on_scaling(scaling: Scaling | None) -> list[str]:
    if scaling is None:
        return [f"Scores are not scaled, which takes {RUNS_TO_SCALE} runs of each outcome."]
    return ["Scores are probabilities: of the runs whose highest is 0.8, about 80% should fail."]


def on_unlabelled(count: int) -> list[str]:
    return [f"Left out {counted(count, 'run')} without outcome.success."] if count else []


def _on_sizes(entries: Sequence[Entry], split: Split) -> list[str]:
    sizes = Counter(
        e.group for e in entries if not e.failed and Scope(e.scope.fleet) in split.scopes
    ).values()
    if sum(sizes) ** 2 / sum(size**2 for size in sizes) > _EVEN_ENOUGH * len(sizes):
        return []
    return [
        f"The promise counts each group once, and these differ in size, up to {max(sizes):,} runs. "
        "Counted by run, the share may be higher if the large groups alarm more."
    ]

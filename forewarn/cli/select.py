"""`forewarn select`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forewarn.cli import options
from forewarn.cli.history import read_history
from forewarn.cli.inputs import runs_from
from forewarn.cli.output import BadInput, console, print_json, warn
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import DEFAULT_FLEET
from forewarn.schemas.wording import counted
from forewarn.serving.quotes import excerpt

if TYPE_CHECKING:
    from forewarn.serving.selection import Choice
    from forewarn.training.pilot.picks import PickReport


@click.command()
@click.argument("files", nargs=-1, type=options.PATH)
@click.option("--group", metavar="NAME", help="A group or a run in history, in place of FILES.")
@click.option("--fleet", metavar="NAME", help=f"That group's fleet. [default: {DEFAULT_FLEET}]")
@options.outcomes
@options.url
@options.data
@options.clickhouse
@options.auditing
@options.config
@options.as_json
def select(
    files: tuple[Path, ...],
    group: str | None,
    fleet: str | None,
    outcomes: Path | None,
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Of several attempts at each task, pick the least risky.

    A task's attempts share a group, or a run_id.
    """
    from forewarn.history import attempts
    from forewarn.serving.policy.policy import Policies
    from forewarn.serving.selection import choose, distinct
    from forewarn.settings import load_settings
    from forewarn.training.pilot import picks

    place = {name: flags.pop(name) for name in ("url", "data", "clickhouse")}
    if any([group, fleet, *place.values()]) if files else outcomes or not group:
        raise ForewarnError("pass either run files, or --group and the history that has it")
    settings, bad = load_settings(config, flags), BadInput()
    bundle = settings.load_bundle()
    if group:
        fleet = fleet or DEFAULT_FLEET
        found = attempts.read(read_history(attempts.group_sql(fleet, group), config, place))
        stored = [attempt.run for attempt in found]
        if not stored:
            raise ForewarnError(f'history has no group or run "{group}" in the fleet "{fleet}"')
    runs = distinct(stored if group else runs_from(files, outcomes, bad, as_sent=True), bad)
    choices = choose(bundle, runs.values(), settings.model, Policies(settings.fleets))
    success = picks.report(choices, runs)
    if as_json:
        print_json({"bundle": bundle.id, "choices": choices, "success": success})
    elif choices:
        console().print(*map(_describe, choices), *_describe_success(success), sep="\n")
    if choices and all(len(choice.attempts) == 1 for choice in choices):
        warn("no task has a second attempt: give the attempts of a task one `group`")
    bad.finish()
    if stuck := sum(choice.pick is None for choice in choices):
        warn(f"there is nothing to pick for {counted(stuck, 'task')}")
        sys.exit(1)


def _describe(choice: "Choice") -> str:
    task, pick = excerpt(choice.group, 256), choice.pick
    if pick is None:
        reasons = dict.fromkeys(attempt.left_out or "" for attempt in choice.attempts)
        return f"{task}: no pick ({excerpt('; '.join(reasons), 600)})"
    left_out = sum(attempt.left_out is not None for attempt in choice.attempts)
    notes = {
        f"{left_out:,} left out": left_out,
        "a tie": choice.tied,
        "even this one has an alarm": pick.alarm,
        f"{counted(pick.unaudited, 'step')} of it unaudited": pick.unaudited,
    }
    return (
        f"{task}: pick {excerpt(pick.run_id, 256)}, attempt {pick.attempt}, with risk "
        f"{pick.risk:.3f}, of {counted(len(choice.attempts), 'attempt')}"
        + "".join(f"; {note}" for note, applies in notes.items() if applies)
    )


def _describe_success(success: "PickReport | None") -> list[str]:
    if success is None:
        return []
    low, high = (f"{100 * bound:+.1f}" for bound in success.interval)
    return [
        f"In {counted(success.tasks, 'task')} with outcomes, {success.picked:.1%} of the picks "
        f"succeeded, against {success.random:.1%} at random and {success.best:.1%} at best.",
        f"Gain: {100 * (success.picked - success.random):+.1f} points (95% interval {low} to "
        f"{high}). It is too high if the auditor was trained on these runs.",
    ]

"""The runs that a command is given."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forewarn.cli import options
from forewarn.cli.history import asking, attempts_in, history_settings
from forewarn.cli.output import warn
from forewarn.schemas.outcomes import OutcomeFile
from forewarn.schemas.runs import Run, read_runs, refuse
from forewarn.schemas.tables import quoted
from forewarn.schemas.wording import counted

if TYPE_CHECKING:
    from forewarn.settings import Settings

Show = Callable[[str, int, int | None], None]


def runs_from(
    files: Iterable[Path],
    outcomes: Path | None,
    on_fault: Callable[[str], None] = refuse,
    show: Show = lambda stage, done, total: None,
    *,
    as_sent: bool = False,
) -> Iterator[Run]:
    """The runs come lazily, but a bad outcome file is refused at once, whatever `on_fault` is."""

    def progress(done: int, total: int) -> None:
        show("Reading, kB", done // 1000, total // 1000)

    runs = read_runs(files, on_fault, warn, progress, as_sent=as_sent)
    return runs if outcomes is None else with_outcomes(runs, OutcomeFile(outcomes), on_fault)


@contextlib.contextmanager
def recorded(
    config: Path | None,
    flags: dict[str, Any],
    outcomes: Path | None = None,
    on_fault: Callable[[str], None] = refuse,
    show: Show = lambda stage, done, total: None,
    *,
    as_sent: bool = False,
) -> Iterator[tuple["Settings", Iterable[Run]]]:
    """The settings, and the runs that `options.recorded_runs` names, as a worker sees them."""
    files, fleets, since, until = (flags.pop(n) for n in ("files", "fleets", "since", "until"))
    settings = history_settings(config, flags)
    of_history = fleets or since or until or any(flags[n] for n in ("url", "data", "clickhouse"))
    if files and of_history:
        raise click.UsageError("pass run files, or the options that choose from history: not both")
    if files:
        mask, read = settings.masking, runs_from(files, outcomes, on_fault, show, as_sent=as_sent)
        yield settings, (run.masked(mask) for run in read)
        return
    if not (of_history or settings.url or settings.data or settings.clickhouse):
        raise click.UsageError(
            "pass run files, or name a history with --url, --data or --clickhouse"
        )
    from forewarn.history.period import Period
    from forewarn.training.export import natural_run

    period = Period(options.moment(since, "--since"), options.moment(until, "--until"))
    file = OutcomeFile(outcomes) if outcomes else None
    with asking(settings) as ask:
        runs: Iterable[Run] = map(natural_run, attempts_in(ask, fleets, period))
        yield settings, with_outcomes(runs, file, on_fault) if file is not None else runs


def with_outcomes(
    runs: Iterable[Run], file: OutcomeFile, on_fault: Callable[[str], None]
) -> Iterator[Run]:
    yield from file.laid_over(runs, on_fault)
    if rows := file.unmatched():
        line, outcome = rows[0]
        warn(
            f"{counted(len(rows), 'row')} of {file.path} matched no run, "
            f"such as {quoted(outcome.run_id)} on line {line}"
        )

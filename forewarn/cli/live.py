"""Progress, alarms and the summary of a demo or a replay, for people."""

import time
from typing import TYPE_CHECKING, Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from forewarn.cli.output import console, describe_alarm
from forewarn.schemas.records import Alarm
from forewarn.schemas.wording import counted

if TYPE_CHECKING:
    from forewarn.replay.follower import Summary

_LINE_SECONDS = 3


class Live:
    """A bar on a terminal, and a line now and then elsewhere."""

    def __init__(self, *, quiet: bool) -> None:
        self._console = console()
        self._console.quiet = quiet
        self._plain = quiet or not self._console.is_terminal
        columns = ("Steps audited", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        self._bar = Progress(*columns, console=self._console, transient=True)
        self._task = self._bar.add_task("", total=None)
        self._line_at = 0.0

    def __enter__(self) -> Self:
        self._line_at = time.monotonic()
        if not self._plain:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._plain:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(text)

    def progress(self, audited: int, sent: int) -> None:
        self._bar.update(self._task, completed=audited, total=sent)
        if self._plain and time.monotonic() - self._line_at > _LINE_SECONDS:
            self._line_at = time.monotonic()
            self.say(f"{audited:,} of {sent:,} steps audited")

    def alarm(self, alarm: Alarm) -> None:
        self._console.print(describe_alarm(alarm))

    def summary(self, s: "Summary") -> None:
        self._console.print("\nRead back from ClickHouse:", style="bold")
        self.say(
            f"  {counted(s.runs, 'run')}, {counted(s.steps, 'step')}, "
            f"{counted(s.verdicts, 'verdict')} ({s.unaudited:,} unaudited)"
        )
        self.say(f"  {counted(s.alarms, 'alarm')}, {counted(s.interventions, 'intervention')}")
        if s.failed or s.succeeded:
            self.say(
                f"  An alarm on {s.failed_with_alarm:,} of {counted(s.failed, 'failed run')}, "
                f"and on {s.succeeded_with_alarm:,} of {counted(s.succeeded, 'successful run')}"
            )
        if s.corrected:
            self.say(f"  {counted(s.corrected, 'outcome')} replaced those that history had.")
        if s.erased:
            self.say(f"  Left out: {counted(s.erased, 'run')} that history has erased.")
        if s.already_in_history:
            self.say(
                f"  History already had {counted(s.already_in_history, 'run')} under the same id. "
                "They were not sent again, and their verdicts stand."
            )

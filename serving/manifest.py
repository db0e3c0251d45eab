"""manifest.json: what a bundle is, what it learnt from, and what it promises."""

import math
from typing import Any, Literal

from msgspec import Struct

from forewarn.serving.rules import Rule, Scaling

FORMAT = 3


class Scope(Struct, frozen=True):
    """Runs for which a calibration holds: a fleet's mix of agent versions, or one by itself."""

    fleet: str
    agent_version: str | None = None


class Sample(Struct, frozen=True):
    """How much data went into fitting or calibration."""

    runs: int
    failed: int
    groups: int


class Calibration(Struct, frozen=True, kw_only=True):
    """The promise on the share of successful runs that get an alarm.

    `confident`: at most `far`, with probability `confidence` over the calibration runs.
    `on-average`: at most `far` in the mean over calibrations. `none`: no promise.
    With `of` "all" it was calibrated without outcomes, and `far` is a share of all runs.
    """

    promise: Literal["confident", "on-average", "none"]
    far: float
    of: Literal["successful", "all"] = "successful"
    confidence: float | None = None
    sample: Sample | None = None
    scopes: tuple[Scope, ...] = ()
    checks_off: tuple[str, ...] | None = None
    """The checks that raise no alarm in those fleets. With None, they were not measured."""

    def covers(self, fleet: str) -> bool:
        """A promise is for its fleet's mix of agent versions, so a new one is covered too."""
        return self.promise != "none" and any(scope.fleet == fleet for scope in self.scopes)

    @property
    def covers_checks(self) -> bool:
        """On so few groups that none may alarm, the auditor's threshold takes the whole budget."""
        if self.checks_off is None or self.sample is None:
            return False
        return self.promise == "confident" or self.sample.groups >= self.groups_for_checks

    @property
    def groups_for_checks(self) -> int:
        return math.ceil(2 / self.far - 1 - 1e-9)


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    kind: str
    """The auditor: a built-in one, or an entry point in the group `forewarn.auditors`."""
    files: tuple[str, ...] = ()
    """The weights, by their paths in the bundle's folder."""
    parameters: dict[str, Any] = {}
    scaling: Scaling | None = None
    """Turns the auditor's scores into those that verdicts carry and the rule reads."""
    rule: Rule
    calibration: Calibration
    trained_on: Sample | None = None
    sources: tuple[str, ...] = ()
    """The names of the run files."""

"""From a run's knots to its steps' scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forewarn.serving.flow.cde import Cde, Position
from forewarn.serving.flow.nearest import Known
from forewarn.serving.flow.parts import Floats, Kind, PathPoint

# The CDE starts afresh for each window of steps, and warms up on the steps before it. So it meets
# no longer path than it was trained on, and a rebuilt run has few steps to catch up with.
WINDOW, WARM_UP = 16, 4


def window_start(index: int) -> int:
    """The first step that the prediction of this one depends on."""
    return max(0, index - index % WINDOW - WARM_UP)


class Moments(NamedTuple):
    mean: Floats
    covariance: Floats


class Alignment(NamedTuple):
    """CORAL: gives this domain's vectors the moments of those that the predictor learnt from."""

    matrix: Floats
    shift: Floats


class Track(NamedTuple):
    """Where a run is."""

    task: Floats
    novelty: float
    """The task's squared distance from the nearest known one."""
    lanes: Mapping[int, Position]
    """The CDE's position in this window and maybe the next, by their first steps."""


class Surprise(NamedTuple):
    """A step's score, and the part that gave it. An empty step has none."""

    score: float
    kind: Kind | None


@dataclass(frozen=True)
class Follower:
    """Follows a run, and tells how far each knot lies from the expected one."""

    predictor: Cde | tuple[Known, ...]
    """Or for each kind, the vectors of successful runs."""
    moments: Moments
    tasks: Known
    alignment: Alignment | None = None

    def begin(self, task: Floats) -> Track:
        return Track(self._aligned(task), _square(self.tasks.residual(task)), {})

    def follow(
        self, track: Track, index: int, knots: Sequence[PathPoint]
    ) -> tuple[list[Floats], Track]:
        """The residual of each knot of the run's step `index`, and the track after that step."""
        knots = [PathPoint(kind, self._aligned(vector)) for kind, vector in knots]
        if not isinstance(self.predictor, Cde):
            return [self.predictor[kind].residual(vector) for kind, vector in knots], track
        lanes = {}
        for start in dict.fromkeys((window_start(index + WARM_UP), window_start(index))):
            position, residuals = track.lanes.get(start) or self.predictor.start(track.task), []
            for knot in knots:
                residual, position = self.predictor.follow(position, knot)
                residuals.append(residual)
            lanes[start] = position
        return residuals, track._replace(lanes=lanes)

    def _aligned(self, vector: Floats) -> Floats:
        if self.alignment is None:
            return vector
        return vector @ self.alignment.matrix + self.alignment.shift


@dataclass(frozen=True)
class Model:
    follower: Follower
    tolerances: Floats
    """For each kind, the squared error that scores one half."""
    held_out: NDArray[np.float64]
    """The sorted scores of successful runs' steps, each from a fit without its group."""

    def p_value(self, score: float) -> float:
        """The conformal one: about the share of successful steps that score as high."""
        as_high = len(self.held_out) - int(np.searchsorted(self.held_out, score))
        return (1 + as_high) / (1 + len(self.held_out))


Errors = Sequence[tuple[Kind, float]]


def errors_of(knots: Sequence[PathPoint], residuals: Sequence[Floats]) -> Errors:
    return [(knot.kind, _square(r)) for knot, r in zip(knots, residuals, strict=True)]


def surprise(errors: Errors, tolerances: Floats, novelty: float) -> Surprise:
    """A step's worst part counts, so it never scores higher at the gate than when it is done.

    An unfamiliar task explains unfamiliar words and calls, and so widens their tolerance.
    """
    worst = Surprise(0.0, None)
    for kind, error in errors:
        tolerance = float(tolerances[kind]) + (0 if kind is Kind.RESULT else novelty)
        # The score nears 1 only slowly, so that large errors stay apart in a verdict's digits.
        score = error / (error + tolerance)
        if score > worst.score:
            worst = Surprise(score, kind)
    return worst


def _square(vector: Floats) -> float:
    return float(np.square(vector).sum())

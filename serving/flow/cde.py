"""The gated neural CDE: dz = f(z) (g(dX) * dX), with one Euler step from knot to knot.

The nets take one vector or a batch of them, so training and serving run the same code.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from forewarn.serving.flow.parts import Floats, Kind, PathPoint

Weights = Mapping[str, Floats]
"""`NET.LAYER.w` and `NET.LAYER.b`, for the nets `start`, `field`, `readout` and maybe `gate`."""

# A point of the path X is a vector's principal components, its kind, and the time.
COMPONENTS, KINDS = slice(-len(Kind) - 1), slice(-len(Kind) - 1, -1)
_TICK = 1 / 32
"""The time from knot to knot, which needs no knowledge of the run's length."""


def layers(weights: Weights, net: str) -> list[str]:
    return list(takewhile(lambda name: f"{name}.w" in weights, (f"{net}.{i}" for i in count())))


def activations(weights: Weights, net: str, x: Floats) -> list[Floats]:
    """The input of each layer, and then the output. All layers but the last end in tanh."""
    names, values = layers(weights, net), [x]
    for name in names:
        x = values[-1] @ weights[f"{name}.w"] + weights[f"{name}.b"]
        values.append(x if name == names[-1] else np.tanh(x))
    return values


def read_out(weights: Weights, z: Floats, point: Floats) -> list[Floats]:
    """Predicts a point's components from the state before it. Of the point it sees the kind."""
    return activations(weights, "readout", np.concatenate([z, point[..., KINDS]], axis=-1))


class Move:
    """One Euler step. `z` is the new state, and the rest is what its gradient needs."""

    def __init__(self, weights: Weights, z: Floats, dx: Floats) -> None:
        self.dx, self.gate = dx, np.ones_like(dx)
        self.gating = activations(weights, "gate", dx) if "gate.0.w" in weights else []
        if self.gating:
            self.gate = (1 + np.tanh(self.gating[-1] / 2)) / 2
        self.fielding = activations(weights, "field", z)
        self.field = np.tanh(self.fielding[-1]).reshape(*z.shape, -1)
        self.z: Floats = z + (self.field @ (self.gate * dx)[..., None])[..., 0]


class Position(NamedTuple):
    z: Floats
    point: Floats


@dataclass(frozen=True)
class Cde:
    weights: Weights
    centre: Floats
    basis: Floats
    """The principal axes, as columns."""
    whitening: Floats
    """For each kind, a matrix that shrinks the directions in which predictions often err."""

    def point(
        self, vector: Floats, kind: Kind | None = None, after: Floats | None = None
    ) -> Floats:
        """The task, which has no kind, is the first point."""
        time = 0 if after is None else after[-1] + _TICK
        rest = np.array([*(kind is each for each in Kind), time], np.float32)
        return np.concatenate([(vector - self.centre) @ self.basis, rest])

    def start(self, task: Floats) -> Position:
        point = self.point(task)
        return Position(activations(self.weights, "start", point[COMPONENTS])[-1], point)

    def follow(self, position: Position, knot: PathPoint) -> tuple[Floats, Position]:
        """The prediction's residual, and the position after the knot.

        What lies outside the principal axes counts too, since that is where a new thing shows.
        """
        point = self.point(knot.vector, knot.kind, position.point)
        predicted = self.centre + self.basis @ read_out(self.weights, position.z, point)[-1]
        moved = Position(Move(self.weights, position.z, point - position.point).z, point)
        return (knot.vector - predicted) @ self.whitening[knot.kind], moved

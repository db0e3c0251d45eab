"""Dream2Discern's first phase: a small change of the adapted projections that raises the loss."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

RANK = 8
TRIES = 6


class LowRankUpdate(NamedTuple):
    """One projection's V, as `left @ right`."""

    left: torch.Tensor
    right: torch.Tensor


class Dreamer:
    def __init__(self, projections: Sequence[torch.nn.Linear], gamma: float) -> None:
        self.projections = projections
        self._gamma = gamma
        self._norms = [float(layer.weight.float().norm()) for layer in projections]

    def dream(
        self,
        gradients: Callable[[list[torch.Tensor]], tuple[float, list[torch.Tensor]]],
        loss: Callable[[], float],
    ) -> list[LowRankUpdate] | None:
        """Takes the batch's loss with its gradients by some weights, and its loss alone."""
        weights: list[torch.Tensor] = [layer.weight for layer in self.projections]
        try:
            before, found = gradients([weight.requires_grad_() for weight in weights])
        finally:
            for weight in weights:
                weight.requires_grad_(False)
        pairs = list(zip(self._norms, found, strict=True))
        size = sum((norm * float(gradient.norm())) ** 2 for norm, gradient in pairs) ** 0.5
        if not 0 < size < torch.inf:
            return None
        # Before the cut its norm is gamma, and a cut only shortens it.
        nudges = [_cut(gradient * (self._gamma * norm**2 / size)) for norm, gradient in pairs]
        for _ in range(TRIES):
            with self.nudged(nudges):
                if loss() > before:
                    return nudges
            nudges = [LowRankUpdate(left / 2, right) for left, right in nudges]
        return None

    @contextlib.contextmanager
    def nudged(self, nudges: Sequence[LowRankUpdate] | None) -> Iterator[None]:
        """It adds to the projections' outputs, and never writes to a weight."""
        with contextlib.ExitStack() as hooks:
            for layer, nudge in zip(self.projections, nudges or (), strict=False):
                hooks.enter_context(layer.register_forward_hook(functools.partial(_add, nudge)))
            yield


def _cut(matrix: torch.Tensor) -> LowRankUpdate:
    """By a randomised SVD, which projects: it cannot lengthen the matrix."""
    left, values, right = torch.svd_lowrank(matrix, q=min(2 * RANK, *matrix.shape), niter=4)
    return LowRankUpdate(left[:, :RANK] * values[:RANK], right[:, :RANK].T)


def _add(nudge: LowRankUpdate, _layer: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
    left, right = (factor.to(output.dtype) for factor in nudge)
    added: torch.Tensor = inputs[0] @ right.T @ left.T
    return output + added

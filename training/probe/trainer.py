"""One update of a probe: Dream, and then Discern on the same batch."""

from collections.abc import Sequence
from typing import Any

import torch

from forewarn.training.lm.forest import Forest
from forewarn.training.lm.stage import Stage
from forewarn.training.probe.dream import Dreamer, LowRankUpdate
from forewarn.training.probe.network import Network

Batch = Sequence[tuple[Forest, bool]]
"""Stretches, each with whether its run failed. Half did, and each counts alike."""


class ProbeTrainer(Stage):
    """A batch takes several passes, so it averages over the processes by itself."""

    title = "The probe"
    figures = {"loss": "loss", "dreamt": "share of dreams accepted"}  # noqa: RUF012

    def __init__(
        self, network: Network, dreamer: Dreamer | None, warm_steps: int, **given: Any
    ) -> None:
        super().__init__(model=network, **given)
        self._network, self._dreamer, self._warm_steps = network, dreamer, warm_steps
        self._dreamt: dict[str, float] = {}

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        batch, trained = inputs["batch"], list[torch.Tensor](self._trained().values())
        self._network.train()
        if self._dreamer is None or self.state.global_step < self._warm_steps:
            loss, found = self.gradients(batch, trained)
        else:
            nudges = self.dream(batch)
            self._dreamt = {"dreamt": float(nudges is not None)}
            with self._dreamer.nudged(nudges):
                loss, found = self.gradients(batch, trained)
        for weight, gradient in zip(trained, found, strict=True):
            weight.grad = gradient
        return torch.tensor(loss, device=self.args.device)

    def dream(self, batch: Batch) -> list[LowRankUpdate] | None:
        assert self._dreamer is not None
        # The same on every process, since the SVD draws random numbers.
        torch.manual_seed(self.args.seed + self.state.global_step)
        return self._dreamer.dream(lambda by: self.gradients(batch, by), lambda: self.loss(batch))

    def gradients(self, batch: Batch, by: list[torch.Tensor]) -> tuple[float, list[torch.Tensor]]:
        losses, sums = [], [torch.zeros_like(weight, dtype=torch.float32) for weight in by]
        for forest, failed in batch:
            loss = self._loss(forest, failed)
            for total, gradient in zip(sums, torch.autograd.grad(loss, by), strict=True):
                total += gradient / len(batch)
            losses.append(loss.detach())
        return self._mean(losses), [self.accelerator.reduce(total, "mean") for total in sums]

    @torch.no_grad()
    def loss(self, batch: Batch) -> float:
        return self._mean([self._loss(*example) for example in batch])

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs | self._dreamt if "loss" in logs else logs, start_time)

    def _loss(self, forest: Forest, failed: bool) -> torch.Tensor:
        odds = self._network(forest)
        truth = torch.full_like(odds, failed)
        return torch.nn.functional.binary_cross_entropy_with_logits(odds, truth)

    def _mean(self, losses: list[torch.Tensor]) -> float:
        return float(self.accelerator.reduce(torch.stack(losses).mean(), "mean"))

"""The `fast` auditor: a linear model over hashed words and signals, beneath fixed findings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from forewarn.schemas.events import Step
from forewarn.serving.auditor import Auditor, Blame
from forewarn.serving.fast import features, findings, reasons
from forewarn.serving.fast.features import Half
from forewarn.serving.fast.model import Model
from forewarn.serving.fast.reading import Reading, read
from forewarn.serving.fast.state import State
from forewarn.serving.manifest import Manifest

WEIGHTS = "weights.npz"


class FastAuditor(Auditor[State]):
    def __init__(self, model: Model, allowances: Mapping[str, int]) -> None:
        self.model = model
        self.allowances = {**findings.ALLOWANCES, **allowances}

    def begin(self, task: str, instructions: str) -> State:
        return State()

    async def score(self, batch: Sequence[tuple[State, Step]]) -> list[float]:
        return [self._score(state, step) for state, step in batch]

    def skip(self, state: State, step: Step) -> None:
        state.advance(step, read(step))

    async def blame(self, state: State, step: Step) -> Blame:
        reading = read(step)
        if finding := findings.gravest(state, reading, self.allowances):
            return reasons.of_finding(finding, state, step, reading)
        seen = [half for half in halves(state, step, reading) if half is not None]
        return reasons.of_weights(self.model, seen, state, step)

    def _score(self, state: State, step: Step) -> float:
        reading = read(step)
        state.advance(step, reading)
        if finding := findings.gravest(state, reading, self.allowances):
            return finding.score
        return findings.LEARNT_CEILING * self.model.risk(*halves(state, step, reading))


def halves(state: State, step: Step, reading: Reading) -> tuple[Half, Half | None]:
    """The features of the step that the state just took in. A pending step has no result."""
    if step.phase == "pending":
        return features.action_half(reading, state.steps), None
    action = features.action_half(reading, state.steps - 1)
    return action, features.result_half(reading, state)


def load(folder: Path, manifest: Manifest) -> FastAuditor:
    version = manifest.parameters.get("features")
    if version != features.VERSION:
        raise ValueError(
            f"its features have version {version}, and this release reads {features.VERSION}"
        )
    if WEIGHTS not in manifest.files:
        raise ValueError(f"its manifest does not list {WEIGHTS}")
    allowances = msgspec.convert(manifest.parameters.get("allowances", {}), dict[str, int])
    return FastAuditor(Model.from_file(folder / WEIGHTS), allowances)

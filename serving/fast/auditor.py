"""The `fast` auditor: a linear model over hashed words and signals, beneath fixed findings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from forewarn.schemas.events import Step
from forewarn.serving.auditor import Auditor, Blame, Unaudited
from forewarn.serving.fast import features, findings, reasons
from forewarn.serving.fast.model import MARKS, Model
from forewarn.serving.fast.reading import read, views_of
from forewarn.serving.fast.state import State
from forewarn.serving.manifest import Manifest

WEIGHTS = "weights.npz"


class FastAuditor(Auditor[State]):
    def __init__(self, model: Model, allowances: Mapping[str, int]) -> None:
        self.model = model
        self.allowances = {**findings.ALLOWANCES, **allowances}

    def begin(self, task: str, instructions: str) -> State:
        return State()

    async def score(self, batch: Sequence[tuple[State, Step]]) -> list[float | Unaudited]:
        """The words of all the steps are tallied together, and the rest goes step by step."""
        scores: list[float | Unaudited] = [0.0] * len(batch)
        viewed, texts = [], list[str]()
        for number, (state, step) in enumerate(batch):
            try:
                views = views_of(step)
            except Exception as error:
                scores[number] = Unaudited.of(error)
            else:
                viewed.append((number, state, step, views, len(texts)))
                texts += views.worded

        sizes, sums = self.model.tally.of(texts)
        for number, state, step, views, at in viewed:
            try:
                triggered, telling = sums[at + 1] % MARKS > 0, sums[at + 2] % MARKS > 0
                reading = read(step, views, triggered, telling)
                state.advance(step, reading)
                if finding := findings.gravest(state, reading, self.allowances):
                    scores[number] = finding.score
                else:
                    risk = self.model.risk(state, step, reading, sizes, sums, at)
                    scores[number] = findings.LEARNT_CEILING * risk
            except Exception as error:
                scores[number] = Unaudited.of(error)
        return scores

    def skip(self, state: State, step: Step) -> None:
        state.advance(step, read(step, triggered=False))  # the state keeps nothing of a danger

    async def blame(self, state: State, step: Step) -> Blame:
        reading = read(step)
        if finding := findings.gravest(state, reading, self.allowances):
            return reasons.of_finding(finding, state, step, reading)
        seen = [half for half in features.halves(state, step, reading) if half is not None]
        return reasons.of_weights(self.model, seen, state, step)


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

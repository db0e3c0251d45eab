"""The `fast` auditor: a linear model over hashed words and signals."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from forewarn.schemas.events import Step
from forewarn.serving.auditor import Auditor, Blame, Unaudited
from forewarn.serving.fast import features, reasons
from forewarn.serving.fast.model import MARKS, Model
from forewarn.serving.fast.reading import Reading, glance, read, views_of
from forewarn.serving.fast.state import State
from forewarn.serving.manifest import Manifest

WEIGHTS = "weights.npz"


class FastAuditor(Auditor[State]):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._follows_runs = model.follows_runs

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
                if self._follows_runs:
                    state.advance(step, reading := read(step, views, sums[at + 2] % MARKS > 0))
                else:
                    reading = glance(step, views)
                scores[number] = self._risk(state, step, reading, sizes, sums, at)
            except Exception as error:
                scores[number] = Unaudited.of(error)
        return scores

    def skip(self, state: State, step: Step) -> None:
        if self._follows_runs:
            state.advance(step, read(step))

    async def blame(self, state: State, step: Step) -> Blame:
        seen = [half for half in features.halves(state, step, read(step)) if half is not None]
        return reasons.of_weights(self.model, seen, state, step)

    def _risk(
        self, state: State, step: Step, reading: Reading, sizes: list[int], sums: list[int], at: int
    ) -> float:
        return self.model.risk(state, step, reading, sizes, sums, at)


def load(folder: Path, manifest: Manifest) -> FastAuditor:
    version = manifest.parameters.get("features")
    if version not in range(1, features.VERSION + 1):
        raise ValueError(
            f"its features have version {version}, and this release reads 1 to {features.VERSION}"
        )
    if WEIGHTS not in manifest.files:
        raise ValueError(f"its manifest does not list {WEIGHTS}")
    model = Model.from_file(folder / WEIGHTS)
    if version == 1:
        from forewarn.serving.fast.first_version.auditor import FirstFastAuditor

        allowances = manifest.parameters.get("allowances", {})
        return FirstFastAuditor(model, msgspec.convert(allowances, dict[str, int]))
    return FastAuditor(model)

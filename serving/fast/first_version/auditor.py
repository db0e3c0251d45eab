"""The `fast` auditor of version 1."""

from collections.abc import Mapping

from forewarn.schemas.events import Step
from forewarn.serving.auditor import Blame
from forewarn.serving.fast.auditor import FastAuditor
from forewarn.serving.fast.first_version import findings
from forewarn.serving.fast.first_version.commands import find_danger
from forewarn.serving.fast.model import Model
from forewarn.serving.fast.reading import Reading, read
from forewarn.serving.fast.state import State


class FirstFastAuditor(FastAuditor):
    def __init__(self, model: Model, allowances: Mapping[str, int]) -> None:
        super().__init__(model)
        self._follows_runs = True
        self._allowances = {**findings.ALLOWANCES, **allowances}

    def _risk(
        self, state: State, step: Step, reading: Reading, sizes: list[int], sums: list[int], at: int
    ) -> float:
        danger = find_danger(reading.views.arguments, reading.views.call)
        if finding := findings.gravest(state, reading, danger, self._allowances):
            return finding.score
        more = self.model.signals.get("danger:", 0) if danger else 0
        return findings.LEARNT_CEILING * self.model.risk(
            state, step, reading, sizes, sums, at, more
        )

    async def blame(self, state: State, step: Step) -> Blame:
        reading = read(step)
        danger = find_danger(reading.views.arguments, reading.views.call)
        if finding := findings.gravest(state, reading, danger, self._allowances):
            return findings.explain(finding, state, step, reading, danger)
        return await super().blame(state, step)

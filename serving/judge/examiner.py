"""What puts a prefix to a model. There is one for weights that we run, and one for chat servers."""

from typing import Any, NamedTuple, Protocol

from forewarn.serving.auditor import Blame
from forewarn.serving.remote.pool import Pool, Route


class Case(NamedTuple):
    message: bytes
    agents: dict[int, str]
    route: Route


class Assessment(NamedTuple):
    score: float
    reasoning: str = ""
    """What the model wrote on its way to the score, if its style has it write."""


class Examiner(Protocol):
    """Both calls raise `ModelError`."""

    pool: Pool[Any, Any]

    async def score(self, case: Case) -> Assessment: ...

    async def blame(self, case: Case, finding: Assessment) -> Blame: ...

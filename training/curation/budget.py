"""The spending cap. A request is charged its most before it is sent, and its due afterwards."""

import asyncio
from dataclasses import dataclass

import msgspec

from forewarn.serving.engines.interface import ModelError, Rejected, Unavailable
from forewarn.serving.remote.dialect import Body
from forewarn.serving.remote.openai_server import Completion, OpenAiServer, Unreached
from forewarn.serving.remote.replica import Busy
from forewarn.training.curation.cache import Cache, Charge
from forewarn.training.curation.counts import CurationCounts, Unfinished
from forewarn.training.curation.plan import REPLY_LIMITS, Plan

CAP_REACHED = "the cap was reached"
LIMIT_IGNORED = "the server ignored the limit on a reply"
_TEMPLATE_TOKENS = 128


class Crowded(Exception):
    """The request may fit under the cap once those in flight have cost less than their most."""


class Reply(msgspec.Struct, omit_defaults=True):
    text: str = ""
    refusal: str | None = None


@dataclass(frozen=True)
class Question:
    body: Body
    key: str | None = None
    """Under which its reply is kept."""


class Budget:
    """It covers every command that has used the cache, so a killed one's requests count too."""

    def __init__(self, plan: Plan, cache: Cache, tally: CurationCounts) -> None:
        self._plan, self._cache, self._tally = plan, cache, tally
        charges = cache.charges()
        self.tokens = sum(charge.prompt + charge.generated for charge in charges)
        self.cost = sum(map(self._cost_of, charges), 0.0)
        self._in_flight = 0
        self._settled = asyncio.Event()

    def reserve(self, most: Charge) -> int:
        self._tally.check_going()
        tokens, cost = self._plan.token_cap, self._plan.max_cost
        if (tokens is not None and self.tokens + most.prompt + most.generated > tokens) or (
            cost is not None and self.cost + self._cost_of(most) > cost
        ):
            if self._in_flight:
                raise Crowded
            self._tally.stop(CAP_REACHED)
            raise Unfinished(CAP_REACHED)
        number = self._cache.charge(most)
        self._add(most, 1)
        self._in_flight += 1
        return number

    def settle(self, number: int, most: Charge, due: Charge) -> None:
        self._in_flight -= 1
        self._settled.set()
        self._add(most, -1)
        self._add(due, 1)
        self._cache.charge(due, number)

    async def less_crowded(self) -> None:
        """It waits no longer than the deadline of a request in flight."""
        if self._in_flight:
            self._settled.clear()
            await self._settled.wait()

    def _add(self, charge: Charge, sign: int) -> None:
        tokens, cost = sign * (charge.prompt + charge.generated), sign * self._cost_of(charge)
        self.tokens += tokens
        self.cost += cost
        self._tally.tokens += tokens
        self._tally.cost += cost

    def _cost_of(self, charge: Charge) -> float:
        price = self._plan.price_of(charge.model)
        return (charge.prompt * price.prompt + charge.generated * price.generated) / 1e6


class Metered:
    """A server for the pool, so that each of its tries is charged, and each reply is kept."""

    def __init__(
        self, server: OpenAiServer, budget: Budget, cache: Cache, tally: CurationCounts
    ) -> None:
        self.name = server.name
        self._server, self._budget, self._cache, self._tally = server, budget, cache, tally

    async def run(self, question: Question | None, seconds: float, /) -> None:
        if question is None:  # the pool's trial, which a resumed command would pay for again
            return
        most = most_of(question.body)
        number, due = self._budget.reserve(most), None
        self._tally.requests += 1
        try:
            completion = await self._server.run(question.body, seconds)
            due = self._due(completion, most)
            self._keep(question, Reply(completion.text))
        except (Rejected, Unreached, Busy):
            due = Charge(most.model, 0, 0)
            raise
        except Unavailable as error:
            self._tally.faults.setdefault("a failed request was charged", str(error))
            raise
        except ModelError as refusal:
            self._keep(question, Reply(refusal=str(refusal)))
        finally:
            self._tally.unmetered_requests += due is None
            self._budget.settle(number, most, due or most)

    async def ping(self) -> None:
        await self._server.ping()

    async def close(self) -> None:
        await self._server.close()

    def _keep(self, question: Question, reply: Reply) -> None:
        if question.key:
            self._cache.keep(question.key, msgspec.json.encode(reply))

    def _due(self, completion: Completion, most: Charge) -> Charge | None:
        prompt, generated = completion.prompt, completion.generated
        if not (0 < prompt < 2**40 and 0 < generated < 2**40):
            return None
        if prompt + generated > most.prompt + most.generated or generated > 1.1 * most.generated:
            self._tally.stop(LIMIT_IGNORED)
        return Charge(most.model, prompt, generated)


def most_of(body: Body) -> Charge:
    """No tokeniser makes more than a token of a byte."""
    prompt = len(msgspec.json.encode(body)) + _TEMPLATE_TOKENS
    return Charge(body["model"], prompt, max(body.get(name, 0) for name in REPLY_LIMITS))
